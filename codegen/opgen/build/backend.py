"""The build backend of a project that commits its generated files."""

import sys
from pathlib import Path
from typing import Any

from . import hooks
from .bootstrap import run_opgen
from .manifest import read_manifest


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    function = getattr(hooks, name)

    def hook(*args: Any, **kwargs: Any) -> Any:
        _regenerate_if_stale(Path.cwd())
        return function(*args, **kwargs)

    return hook


def _regenerate_if_stale(root: Path) -> None:
    manifest = read_manifest(root, hooks.GENERATED_DIR)
    if manifest and manifest.is_current():
        # Only the opgen that wrote them may go on, to check the formulas against this torch.
        asked = None if (root / "PKG-INFO").exists() else run_opgen("--version")
        if not asked or asked.stdout.split()[-1] != manifest.opgen_version:
            return
    spec = root / (manifest.spec_file if manifest else "ops.yaml")
    if (done := run_opgen("generate", "--verify-calls", str(spec))) and done.returncode:
        sys.exit(done.stderr)
