"""The kernel for tensors that are lazily negated, conjugated or zero.

torch's own fallback misses the items of a `Tensor?[]`, and asserts on most ops that mutate.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor

from . import private_extras
from .description import Op
from .values import map_tensors, tensors_in


def resolving_kernel(op: Op) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return through_copies(op, op.gather(args, kwargs), op.positions, _resolved)

    return kernel


def through_copies(op: Op, given: dict[str, Any], names: Collection[str], copy: Any) -> Any:
    """Call the op on copies of some arguments, and write back those that it mutates."""
    values = {n: map_tensors(copy, value) if n in names else value for n, value in given.items()}
    results = op.unpack(op.call(values))
    for name in op.mutated:
        for original, new in zip(tensors_in(given[name]), tensors_in(values[name]), strict=True):
            if new is not original:
                original.copy_(new)
    return op.with_mutated(results, given)


def _resolved(tensor: Tensor) -> Tensor:
    is_lazy = tensor.is_conj() or tensor.is_neg() or private_extras.is_zero_tensor(tensor)
    return tensor.clone() if is_lazy else tensor
