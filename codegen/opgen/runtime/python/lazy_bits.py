"""The kernel for tensors that are lazily negated, conjugated or zero.

torch's own fallback misses the items of a `Tensor?[]`, and asserts on most ops that mutate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from . import private_extras
from .description import Op
from .values import map_tensors, tensors_in


def resolving_kernel(op: Op) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = op.gather(args, kwargs)
        values = {name: map_tensors(_resolved, value) for name, value in given.items()}
        results = op.unpack(op.call(values))
        for name in op.mutated:
            for original, copy in zip(
                tensors_in(given[name]), tensors_in(values[name]), strict=True
            ):
                if copy is not original:
                    original.copy_(copy)
        return op.with_mutated(results, given)

    return kernel


def _resolved(tensor: Tensor) -> Tensor:
    is_lazy = tensor.is_conj() or tensor.is_neg() or private_extras.is_zero_tensor(tensor)
    return tensor.clone() if is_lazy else tensor
