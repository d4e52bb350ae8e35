"""Compares results, within the rounding of their dtype."""

from __future__ import annotations

from typing import Any

import torch

from opgen.conformance.subject import Values, is_floating
from opgen.runtime.python.values import show

# Relative to the largest expected value, since a sum's error doesn't shrink with its result.
_TOLERANCES = {
    torch.float64: 1e-7, torch.complex128: 1e-7, torch.float32: 3e-5, torch.complex64: 3e-5,
    torch.float16: 4e-3, torch.complex32: 4e-3, torch.bfloat16: 3e-2,
}  # fmt: skip
_EIGHT_BIT_TOLERANCE = 0.25


def assert_same(actual: Values, expected: Values, context: str) -> None:
    for name, wanted in expected.items():
        if difference := _difference(actual[name], wanted):
            raise AssertionError(f"{context}, {name} {difference}")


def _difference(actual: Any, expected: Any) -> str:
    mismatch = f"is {show(actual)}, not {show(expected)}"
    if isinstance(expected, list | tuple):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return mismatch
        return next(filter(None, map(_difference, actual, expected)), "")
    if isinstance(expected, float) and isinstance(actual, float):
        return _difference(torch.tensor(actual), torch.tensor(expected))
    if not isinstance(actual, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return "" if type(actual) is type(expected) and actual == expected else mismatch
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return mismatch
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    if is_floating(expected) and expected.numel():
        tolerance = _TOLERANCES.get(expected.dtype, _EIGHT_BIT_TOLERANCE)
        wide = torch.complex128 if expected.is_complex() else torch.float64
        actual, expected = actual.to(wide), expected.to(wide)
        scale = float(expected.abs().nan_to_num(0, posinf=0).max())
        differs = ~actual.isclose(expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        differs = actual != expected
    if not differs.any():
        return ""
    index = tuple(differs.nonzero()[0].tolist())
    return (
        f"differs in {int(differs.sum())} of {differs.numel()} elements:"
        f" at {list(index)} it is {actual[index].item():.6g}, not {expected[index].item():.6g}"
    )
