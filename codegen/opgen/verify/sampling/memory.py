"""What a kernel finds in memory that it hasn't written yet, and how much it may take."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from opgen.verify.private.determinism import set_deterministic

_M_PERTURB = -6


@contextmanager
def fresh_memory_zeroed() -> Iterator[None]:
    """Make new memory start as zeros. It may otherwise hold an earlier run's poison."""
    _set_malloc_option(_M_PERTURB, 0xFF)  # glibc fills new memory with this byte's complement
    try:
        yield
    finally:
        _set_malloc_option(_M_PERTURB, 0)


def _set_malloc_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        if hasattr(library, "mallopt"):  # which musl lacks
            library.mallopt(option, value)


@contextmanager
def fresh_memory_poisoned() -> Iterator[None]:
    """In deterministic mode, torch fills new tensors with NaN or the largest integer."""
    before = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    set_deterministic(True, warn_only=True)
    try:
        yield
    finally:
        set_deterministic(before, warn_only=warned)


@contextmanager
def allocations_limited(size: float) -> Iterator[None]:
    """On Linux, make any allocator fail once the process has asked for that many more bytes."""
    if sys.platform != "linux":
        yield
        return
    import resource

    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    limit = int(status["VmData"].split()[0]) * 1024 + int(size)
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limits = (one for one in (limit, *before) if one != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def physical_memory() -> float:
    if not hasattr(os, "sysconf"):  # as on Windows
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
