"""Generate complete PyTorch operators from one YAML entry and a kernel."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opgen.loading.load import load
    from opgen.project.for_setup import generate

__all__ = ["__version__", "generate", "load"]
__version__ = "0.3.0"

_HOMES = {"generate": "opgen.project.for_setup", "load": "opgen.loading.load"}


def __getattr__(name: str) -> Any:
    """Import a function on first use, so that no command or build waits for it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'opgen' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
