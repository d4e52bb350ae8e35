"""Generate complete PyTorch operators from one YAML entry and a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opgen.loading.load import load

__all__ = ["__version__", "load"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """Import `load` on first use, so that no command or build waits for it."""
    if name != "load":
        raise AttributeError(f"module 'opgen' has no attribute '{name}'")
    from opgen.loading.load import load

    return load
