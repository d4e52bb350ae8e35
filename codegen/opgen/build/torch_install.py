"""Finds the torch to build against, without the seconds that importing it takes."""

from __future__ import annotations

import importlib.util
import re
import runpy
from dataclasses import dataclass
from pathlib import Path

from opgen.targets import OLDEST_TORCH, TORCH_REQUIREMENT

from .environment import is_isolated_by_pip, run_in_target
from .manifest import BuildError


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    cuda: str | None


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
    if release < OLDEST_TORCH:
        cure = f"Run `pip install '{TORCH_REQUIREMENT}'`."
        raise BuildError(f"found torch {facts['__version__']}. {cure}")
    return Torch(folder, facts["__version__"], facts.get("cuda"))
