"""The private APIs of torch's ONNX exporter."""

import sys
import traceback
from typing import Any


def export_opset() -> int | None:
    """That of the export in progress. torch hands it to no translation, so its frame is read."""
    from torch.onnx._internal.exporter._compat import export_compat

    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is export_compat.__code__:
            return int(frame.f_locals["opset_version"])
    return None


def symbolic_operator(function: Any, args: Any, kwargs: Any) -> tuple[str, int] | None:
    """The standard operator that this call of `symbolic` names, and the version that it states."""
    is_symbolic = getattr(function, "namespace", None) == "onnx_symbolic"
    if is_symbolic and kwargs.get("version") and kwargs.get("domain", "") in ("", "ai.onnx"):
        return args[1], kwargs["version"]
    return None
