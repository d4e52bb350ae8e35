"""The ONNX exporter."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .dispatch import Overload


def export_opset() -> int | None:
    """torch hands the opset to no translation, so it is read from the exporter's frame."""
    from torch.onnx._internal.exporter._compat import export_compat

    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is export_compat.__code__:
            return int(frame.f_locals["opset_version"])
    return None


def symbolic_operator(
    function: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[str, int] | None:
    """The standard operator that this call of `symbolic` names, and the version that it states."""
    is_symbolic = getattr(function, "namespace", None) == "onnx_symbolic"
    if is_symbolic and kwargs.get("version") and kwargs.get("domain", "") in ("", "ai.onnx"):
        return args[1], kwargs["version"]
    return None


def translate_to_onnx(overload: Overload, function: Callable[..., object]) -> None:
    """A user's own translation, or decomposition, still goes first."""
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    if overload not in torch._decomp.decomposition_table:
        onnx_impl(overload, no_compile=True)(function)
