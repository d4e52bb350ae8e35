"""Asking the toolchain's programs, and reading the flags that a user gives them."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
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


def find_ninja() -> str:
    # An environment that is not activated has its scripts off PATH.
    search = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    if ninja := shutil.which("ninja", path=search):
        return ninja
    raise BuildError("ninja is not installed. Run `pip install ninja`.")


def job_count() -> int:
    jobs = os.environ.get("MAX_JOBS", "").strip()
    if not jobs:
        return core_count()
    if not jobs.isdecimal() or int(jobs) == 0:
        raise BuildError(f"MAX_JOBS is '{jobs}'. Set it to a positive number.")
    return int(jobs)


def words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} can't be split into words: {error}.") from None


def flags_of(manifest: Manifest, key: str) -> list[str]:
    return words_in(manifest.options[key])


def words_in(flags: Iterable[str]) -> list[str]:
    return [word for flag in flags for word in _split(flag)]


def nvcc_flags(manifest: Manifest) -> list[str]:
    return flags_of(manifest, "nvcc_flags") + words_of("CUDAFLAGS")


def _split(flag: str) -> list[str]:
    """`-Xptxas -v` is two words; `-DNAME="a b"` is one."""
    first, _, rest = flag.partition(" ")
    return [first, rest.strip()] if rest.strip() and not first.startswith(("-D", "-I")) else [flag]
