"""What else opgen has generated in a project's folder: for other files, or for this one before."""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import product
from pathlib import Path

from opgen.build.current import folders_with_manifests
from opgen.build.manifest import BuildError, Manifest, read_manifest
from opgen.model.project import Project


def earlier_outputs(root: Path, project: Project) -> list[Manifest]:
    """The manifests of the output that this run replaces. Raises if that is another file's."""
    earlier = []
    for folder in sorted({project.generated_dir, *folders_with_manifests(root)}):
        manifest = read_manifest(root, folder)
        if manifest is None:
            continue
        if manifest.generated_dir != folder:
            if other := _of_another_folder(root / folder, manifest):
                _check_is_apart(root, project, other)
            continue
        shared = _shared_keys(root, project, manifest)
        if manifest.spec_file == project.file_name:
            earlier.append(manifest)
        elif shared and not (root / manifest.spec_file).exists():
            earlier.append(manifest)  # the file was renamed
        elif shared:
            raise BuildError(
                f"{project.file_name} and {manifest.spec_file} have the same {', '.join(shared)}."
                " Give each its own, or list one under `include` in the other."
            )
    return earlier


def _of_another_folder(generated: Path, manifest: Manifest) -> Manifest | None:
    """Give a manifest the root of its own project, or return None if its folder was moved."""
    for root in generated.parents:
        if root / manifest.generated_dir == generated and (root / manifest.spec_file).is_file():
            return replace(manifest, root=root)
    return None


def _check_is_apart(root: Path, project: Project, other: Manifest) -> None:
    ours = (root / project.generated_dir, root / project.package_dir / "_generated")
    theirs = (other.root / other.generated_dir, other.package_dir / "_generated")
    for folder, taken in product(ours, theirs):
        if folder.resolve().is_relative_to(taken.resolve()):
            spec = Path(os.path.relpath(other.root / other.spec_file, root)).as_posix()
            raise BuildError(
                f"{folder.relative_to(root).as_posix()} belongs to {spec}."
                f" Give {project.file_name} a `generated_dir` and a package of its own."
            )


def _shared_keys(root: Path, project: Project, other: Manifest) -> list[str]:
    ours, theirs = root / project.generated_dir, root / other.generated_dir
    is_shared = {
        "`namespace`": project.namespace == other.namespace,
        "`package`": project.package == other.package,
        "`generated_dir`": ours.is_relative_to(theirs) or theirs.is_relative_to(ours),
    }
    return [key for key in is_shared if is_shared[key]]
