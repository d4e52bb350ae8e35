"""The kernel for tensors that are lazily negated, conjugated or zero.

torch's own fallback misses the items of a `Tensor?[]`, and asserts on most ops that mutate.
"""

from collections.abc import Callable

from torch import Tensor

from ..calls.layouts import copy_back
from ..op import Kernel, Op, Values
from ..private.memory import is_zero_tensor
from ..values import by_label, map_tensors
from .overlap import check_copies_are_apart


def resolving_kernel(op: Op) -> Kernel:
    def kernel(*args: object, **kwargs: object) -> object:
        return through_copies(op, op.gather(args, kwargs), _resolved)

    return kernel


def through_copies(op: Op, given: Values, copy: Callable[[Tensor], Tensor]) -> object:
    """Call the op on what `copy` gives for each tensor, and write back those that it mutates."""
    values = {name: map_tensors(copy, value) for name, value in given.items()}
    written, copies = by_label(given, op.mutated), by_label(values, op.mutated)
    check_copies_are_apart(op, written, [n for n in written if copies[n] is not written[n]])
    results = op.unpack(op.call(values))
    for name in op.mutated:
        copy_back(given[name], values[name])
    return op.with_mutated(results, given)


def _resolved(tensor: Tensor) -> Tensor:
    is_lazy = tensor.is_conj() or tensor.is_neg() or is_zero_tensor(tensor)
    return tensor.clone() if is_lazy else tensor
