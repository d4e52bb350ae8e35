"""The kernel for tensors that are lazily negated, conjugated or zero.

torch's own fallback misses the items of a `Tensor?[]`, and asserts on most ops that mutate.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from . import private_extras
from .description import Op
from .kernels import copy_back
from .overlap import check_copies_are_apart
from .values import by_label, map_tensors


def resolving_kernel(op: Op) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return through_copies(op, op.gather(args, kwargs), _resolved)

    return kernel


def through_copies(op: Op, given: dict[str, Any], copy: Callable[[Tensor], Tensor]) -> Any:
    """Call the op on what `copy` gives for each tensor, and write back those that it mutates."""
    values = {name: map_tensors(copy, value) for name, value in given.items()}
    written, copies = by_label(given, op.mutated), by_label(values, op.mutated)
    check_copies_are_apart(op, written, [n for n in written if copies[n] is not written[n]])
    results = op.unpack(op.call(values))
    for name in op.mutated:
        copy_back(given[name], values[name])
    return op.with_mutated(results, given)


def _resolved(tensor: Tensor) -> Tensor:
    is_lazy = tensor.is_conj() or tensor.is_neg() or private_extras.is_zero_tensor(tensor)
    return tensor.clone() if is_lazy else tensor
