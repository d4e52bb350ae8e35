"""The build backend of a project that commits its generated files."""

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .bootstrap import HOOKS, run_opgen
from .manifest import read_manifest


def __getattr__(name: str) -> Any:
    if not name.startswith(HOOKS):
        raise AttributeError(name)
    return partial(_hook, name)


def _hook(name: str, *args: Any, **kwargs: Any) -> Any:
    _regenerate_if_stale(Path.cwd())
    # Another version may have just replaced this package, whose modules must not be mixed.
    for module in [one for one in sys.modules if one.startswith(f"{__package__}.")]:
        del sys.modules[module]
    return getattr(importlib.import_module(".hooks", __package__), name)(*args, **kwargs)


def _regenerate_if_stale(root: Path) -> None:
    manifest = read_manifest(root, Path(__file__).parents[2])
    if manifest and manifest.is_current():
        # Only the opgen that wrote them may go on, to check the formulas against this torch.
        asked = None if (root / "PKG-INFO").exists() else run_opgen("--version")
        if not asked or asked.stdout.split()[-1] != manifest.opgen_version:
            return
    spec = root / (manifest.spec_file if manifest else "ops.yaml")
    if (done := run_opgen("generate", "--verify-calls", str(spec))) and done.returncode:
        sys.exit(done.stderr)
