"""Tells, without reading them, whether files are as they were left."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from opgen.build.manifest import Manifest
from opgen.emit.templating import TEMPLATES
from opgen.model.layout import MANIFEST, UNFINISHED
from opgen.model.project import Project


def state_of(paths: Iterable[Path]) -> bytes:
    files = {path: path.stat() for path in sorted(paths) if path.is_file()}
    return ascii([(str(path), s.st_size, s.st_mtime_ns) for path, s in files.items()]).encode()


def state_of_generation(manifest: Manifest, project: Project) -> bytes:
    """Fingerprint what generating reads and writes, with opgen's own files, which may be edited."""
    root, written = manifest.root, list(manifest.files)
    written += [f"{project.generated_dir}/{name}" for name in (MANIFEST, UNFINISHED)]
    own = [*Path(__file__).parents[1].rglob("*"), *TEMPLATES.rglob("*")]
    paths = [*(root / path for path in written), *(p for p in own if p.suffix != ".pyc")]
    # A stub's text is read only when the YAML changes, so editing a kernel is no change here.
    stubs = [path for path in manifest.stubs if (root / path).exists()]
    inputs = [project.file_name, project.texts, project.build, project.target.name, stubs]
    return ascii(inputs).encode() + state_of(paths)
