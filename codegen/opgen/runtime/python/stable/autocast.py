"""The Autocast kernel of every op. It mirrors autocast.ipp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import private
from ..values import map_tensors, tensors_in
from .description import StableOp

# float64 is a choice of precision, and 8-bit floats mean nothing without their scales.
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def autocast_kernel(op: StableOp, device: str, key: str) -> Callable[..., Any]:
    """Even without a policy there is one, since a C++ kernel can't turn autocast off itself."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        is_chosen = any(values[name] is not None for name in op.restored_unless_given)
        arrived = _dtypes(None if is_chosen else values.get(op.restored_from))
        promoted = _dtypes(*(values[name] for name, how in op.casts.items() if how == "promote"))
        dtypes = {
            "fp32": torch.float32,
            "lower_precision": torch.get_autocast_dtype(device),
            "promote": promoted.pop() if len(promoted) == 1 else torch.float32,
        }
        with private.without_key(key):
            values |= {name: _cast(values[name], dtypes[how]) for name, how in op.casts.items()}
            results = op.unpack(op.call(values))
            for index, result in enumerate(op.returns):
                if arrived and result.name in op.restored:
                    results[index] = _cast(results[index], *arrived)
        return op.pack(results)

    return kernel


def _dtypes(*values: Any) -> set[torch.dtype]:
    return {tensor.dtype for value in values for tensor in tensors_in(value)} & set(_CASTABLE)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return map_tensors(lambda t: t.to(dtype) if t.dtype in _CASTABLE else t, value)
