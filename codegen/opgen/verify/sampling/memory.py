"""What a kernel finds in memory that it hasn't written yet."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
