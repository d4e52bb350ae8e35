"""Data parallelism that keeps Tensor subclasses, and splits dataclasses and pytree containers."""

from opgen.runtime.python.typed.parallel import DataParallel, auto_model, gather, scatter

__all__ = ["DataParallel", "auto_model", "gather", "scatter"]
