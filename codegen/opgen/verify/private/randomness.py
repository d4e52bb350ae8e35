"""Keeps one thread from drawing. To put a generator back afterwards would rewind the others."""

from typing import Any

import torch

from opgen.runtime.python.private.dispatch import Guard

_C: Any = torch._C


def refusing_draws() -> Guard:
    """The key of torch's first vmap does nothing else."""
    guard: Guard = _C._IncludeDispatchKeyGuard(_C._dispatch_key_parse("VmapMode"))
    return guard


def is_refused_draw(error: Exception) -> bool:
    return "calling random operations inside of vmap" in str(error)
