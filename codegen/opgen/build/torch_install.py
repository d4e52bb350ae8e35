"""Finds the torch to build against, without the seconds that importing it takes."""

from __future__ import annotations

import importlib.util
import os
import re
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from opgen.model.targets import OLDEST_TORCH, TORCH_REQUIREMENT

from .manifest import BuildError


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    cuda: str | None
    is_rocm: bool = False

    @property
    def include_dirs(self) -> list[Path]:
        # conda keeps most headers in its prefix, above lib/python3.x/site-packages.
        places = [self.folder / "include", *(at / "include" for at in self.folder.parents[3:4])]
        for place in places:
            if (place / "ATen").is_dir():
                return list(dict.fromkeys([place, place / "torch/csrc/api/include", places[0]]))
        raise BuildError(f"torch's headers are not in {' or '.join(map(str, places))}.")

    def beside(self, pattern: str) -> list[Path]:
        """What pip has installed in the same place."""
        return sorted(self.folder.parent.glob(pattern))

    def evaluate(self, expression: str) -> str:
        """Import this torch in another process, and return what `expression` prints as."""
        script = f"import sys; sys.path.insert(0, sys.argv[1]); import torch; print({expression})"
        return _run_in_target(script, str(self.folder.parent))


def _is_isolated_by_pip() -> bool:
    return "pip-build-env" in os.environ.get("PYTHONPATH", "")


def _run_in_target(script: str, *arguments: str) -> str:
    """Run Python as it is outside pip's build isolation, which works through PYTHONPATH."""
    python = [sys.executable, "-PE" if _is_isolated_by_pip() else "-P"]
    return subprocess.run(
        [*python, "-c", script, *arguments], capture_output=True, text=True
    ).stdout


def find_torch() -> Torch | None:
    origin = None
    if _is_isolated_by_pip():
        script = "import importlib.util as u; print(u.find_spec('torch').origin)"
        origin = _run_in_target(script).strip()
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
    return Torch(folder, facts["__version__"], facts.get("cuda"), bool(facts.get("hip")))
