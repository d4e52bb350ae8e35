"""Refuses to go on with generated files that are stale."""

from pathlib import Path

from .manifest import BuildError, Manifest, read_manifest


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
