"""Finds a folder's generated files, and refuses to go on with those that are stale."""

import os
from collections.abc import Iterator
from pathlib import Path

from opgen.model.layout import MANIFEST

from .manifest import BuildError, Manifest, read_manifest

_DEEPEST = 5
_SKIPPED = ("build", "node_modules", "__pycache__")


def current_manifest(root: Path, generated_dir: str | Path) -> Manifest:
    manifest = read_manifest(root, generated_dir)
    if manifest and manifest.is_current():
        return manifest
    spec = manifest.spec_file if manifest else "ops.yaml"
    if not (root / spec).is_file():
        raise BuildError(f"there is no {spec} in {root}.")
    raise BuildError(
        f"{spec} or OPGEN_ABI has changed, or a generated file is missing. Install opgen from a"
        f" clone or a git+ URL, run `opgen generate {spec}`, and build again. If `generated_dir`"
        " has changed, change it in opgen_build.py or pyproject.toml too."
    )


def manifests_in(root: Path) -> list[Manifest]:
    """Those of the YAML files in this very folder, and not of projects below it."""
    found = ((folder, read_manifest(root, folder)) for folder in folders_with_manifests(root))
    return [manifest for folder, manifest in found if manifest and manifest.generated_dir == folder]


def folders_with_manifests(root: Path) -> Iterator[str]:
    for parent, children, names in os.walk(root):
        folder = Path(parent).relative_to(root)
        if MANIFEST in names:
            yield folder.as_posix()
        is_end = len(folder.parts) == _DEEPEST or "pyvenv.cfg" in names
        children[:] = [c for c in children if not is_end and c[0] != "." and c not in _SKIPPED]
