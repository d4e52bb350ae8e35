"""Finds the torch to build against, without the seconds that importing it takes."""

from __future__ import annotations

import importlib.util
import os
import re
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .manifest import BuildError

OLDEST = (2, 11)
REQUIREMENT = f"torch>={OLDEST[0]}.{OLDEST[1]}"


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    cuda: str | None


def run_in_target(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    """Run Python as it is outside pip's build isolation, which works through PYTHONPATH."""
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, *["-E"] * is_isolated_by_pip(), *arguments]
        return subprocess.run(command, cwd=empty, capture_output=True, text=True, check=False)


def is_isolated_by_pip() -> bool:
    return "pip-build-env" in os.environ.get("PYTHONPATH", "")


def find_torch() -> Torch | None:
    origin = None
    if is_isolated_by_pip():
        script = "import importlib.util as u; print(u.find_spec('torch').origin)"
        origin = run_in_target(["-c", script]).stdout.strip()
    if not origin or origin == "None":
        spec = importlib.util.find_spec("torch")
        origin = spec.origin if spec else None
    if not origin:
        return None
    folder = Path(origin).parent
    facts = runpy.run_path(str(folder / "version.py"))
    release = tuple(map(int, re.findall(r"\d+", facts["__version__"])[:2]))
    if release < OLDEST:
        raise BuildError(f"found torch {facts['__version__']}. Run `pip install '{REQUIREMENT}'`.")
    return Torch(folder, facts["__version__"], facts.get("cuda"))
