"""Keeps one thread from drawing. To put a generator back afterwards would rewind the others."""

from typing import Any

import torch

from opgen.runtime.python.private.dispatch import Guard, key_set

_C: Any = torch._C


def refusing_draws() -> Guard:
    """The key of torch's first vmap does nothing else."""
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    key = key_set("VmapMode")  # which a subclass's hook has turned off
    guard: Guard = _C._ForceDispatchKeyGuard(included | key, excluded - key)
    return guard


def is_refused_draw(error: Exception) -> bool:
    return "calling random operations inside of vmap" in str(error)
