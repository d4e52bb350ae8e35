"""Asking the toolchain's programs, and reading the flags that a user gives them."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path

from .manifest import BuildError, Manifest


def output_of(*command: str | Path) -> str:
    """Run a program, and return its output, or "" if it is missing, fails or hangs."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr if done.returncode == 0 else ""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} can't be split into words: {error}.") from None


def flags_of(manifest: Manifest, key: str) -> list[str]:
    return [word for flag in manifest.options[key] for word in _split(flag)]


def nvcc_flags(manifest: Manifest) -> list[str]:
    return flags_of(manifest, "nvcc_flags") + words_of("CUDAFLAGS")


def _split(flag: str) -> list[str]:
    """`-Xptxas -v` is two words; `-DNAME="a b"` is one."""
    first, _, rest = flag.partition(" ")
    return [first, rest.strip()] if rest.strip() and not first.startswith(("-D", "-I")) else [flag]
