"""Reads a spec, and finds it a namespace that this process has not used for other code."""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from opgen.build.files import locked, write_atomically
from opgen.build.manifest import BuildError
from opgen.loading.folders import CacheFailed
from opgen.loading.importer import import_copy
from opgen.loading.python_code import PythonCode
from opgen.loading.stage import Stage, source_files
from opgen.model.project import Project
from opgen.model.targets import TARGETS
from opgen.project.headers import with_headers_expanded
from opgen.project.torch_names import verify_calls
from opgen.spec.analysis.project import load_project, read_project
from opgen.spec.diagnostics import InvalidProject


@dataclass
class _Load:
    namespace: str
    functions: Mapping[str, Callable[..., object]]  # of `__main__`
    checksum: str = ""  # of the package's files, once it has been imported
    package: ModuleType | None = None


_loads: dict[str, list[_Load]] = defaultdict(list)  # by the digest of their spec and sources
loaded_projects: dict[str, tuple[Project, Path]] = {}  # with their folders, by namespace


def load(
    spec: str | os.PathLike[str],
    *,
    sources: Mapping[str, str] | None = None,
    abi: str | None = None,
) -> Any:
    """Build ops in the user's cache, and return their package.

    `spec` is the path of an ops.yaml, or its text. `sources` maps file names to C++ or CUDA text.
    After an edit, another load returns the new code, and the old package keeps working.
    """
    try:
        return _load(source_files(sources or {}), *_read(spec, abi))
    except (InvalidProject, BuildError) as error:
        raise error.with_traceback(None) from None


def _load(given: dict[str, bytes], project: Project, path: Path | None) -> ModuleType:
    root = path.parent.resolve() if path else None
    project = _with_headers(project, root or Path.cwd(), given)
    code = PythonCode(project, root)
    stage = Stage(project, root, given | code.files)
    try:
        return _load_from(stage, code)
    except CacheFailed:
        stage.leave_cache()
    return _load_from(stage, code)


def _with_headers(project: Project, root: Path, given: dict[str, bytes]) -> Project:
    """A glob matches the names in `sources` too."""
    with tempfile.TemporaryDirectory() as folder:
        for path in given:
            write_atomically(Path(folder, path), b"")
        return with_headers_expanded(project, root, Path(folder))


def _load_from(stage: Stage, code: PythonCode) -> ModuleType:
    project = code.project
    digest = _digest([dict(project.texts), stage.files, project.target.name, stage.root])
    earlier = _loads[digest]
    with locked(stage.folder) as lock:
        # Only a build shows whether a header from elsewhere, or a flag, has changed.
        last = earlier[-1] if earlier else None
        if last and last.package and last.functions == code.functions:
            built = stage.build(code.renamed(last.namespace), lock)
            if _checksum(built) == last.checksum:
                return last.package
        new = _Load(f"{project.namespace}_{_digest([digest, len(earlier)])}", code.functions)
        built = stage.build(code.renamed(new.namespace), lock)
        earlier.append(new)  # an import that fails may still have registered ops
        package: ModuleType = import_copy(built, new.namespace, code)
        new.package, new.checksum = package, _checksum(built)
        loaded_projects[new.namespace] = code.renamed(new.namespace), stage.root or Path.cwd()
    return package


def _read(spec: str | os.PathLike[str], abi: str | None) -> tuple[Project, Path | None]:
    if abi not in (None, *TARGETS):
        raise ValueError(f"abi is {abi!r}. Choose from {', '.join(TARGETS)}.")
    if not isinstance(spec, str | os.PathLike):
        raise TypeError(f"spec must be YAML text or a path, not {type(spec).__name__}")
    if isinstance(spec, str) and ("\n" in spec or ": " in spec):
        project, path = read_project(spec.encode(), abi=abi), None
    else:
        path = Path(spec, "ops.yaml") if Path(spec).is_dir() else Path(spec)
        project = load_project(path, abi)
    for warning in project.warnings:
        print(warning, file=sys.stderr)
    verify_calls(project, path or Path(project.file_name))
    needs_compiler = abi or any(op.cpp_kernels for op in project.ops)
    if not needs_compiler:
        project = replace(project, target=TARGETS["python"])
    return project, path


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _checksum(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = os.fsencode(path.relative_to(folder))
        total.update(name + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()
