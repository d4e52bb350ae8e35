"""Generate complete PyTorch operators from one YAML entry and a kernel."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opgen.loading.load import load
    from opgen.project.for_setup import generate
    from opgen.verify.mismatch import Mismatch
    from opgen.verify.watching.watch import watch

__all__ = ["Mismatch", "__version__", "generate", "load", "watch"]
__version__ = "0.3.0"

_HOMES = {
    "Mismatch": "opgen.verify.mismatch",
    "generate": "opgen.project.for_setup",
    "load": "opgen.loading.load",
    "watch": "opgen.verify.watching.watch",
}


def __getattr__(name: str) -> Any:
    """Import a function on first use, so that no command or build waits for it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'opgen' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
