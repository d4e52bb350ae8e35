"""Expands the globs in `build.headers` and `build.cuda_headers`."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opgen.build.files import is_marked
from opgen.build.manifest import BuildError
from opgen.build.sources import header_folders
from opgen.model.layout import BUILD_FOLDER
from opgen.model.project import Project


def with_headers_expanded(project: Project, *roots: Path) -> Project:
    """The project's files are those of all `roots` together."""
    for_cuda = _expanded(project, "cuda_headers", roots)
    always = [n for path, n in _expanded(project, "headers", roots).items() if path not in for_cuda]
    expanded = {"headers": tuple(always), "cuda_headers": tuple(for_cuda.values())}
    return replace(project, build={**project.build, **expanded})


def _expanded(project: Project, key: str, roots: tuple[Path, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}  # by path, since a header that defines a function can't come twice
    for written in project.build[key]:
        for path, name in _find(project, key, written.strip("<>"), roots).items():
            headers.setdefault(path, f"<{name}>" if written.startswith("<") else name)
    return headers


def _find(project: Project, key: str, pattern: str, roots: tuple[Path, ...]) -> dict[str, str]:
    """Names for #include, by their paths in the project. The first folder with a match decides."""
    folders = header_folders(project.build["include_dirs"])
    for folder in folders:
        if any((root / folder / pattern).is_file() for root in roots):
            return {_path(folder, pattern): pattern}
    if not re.search(r"[*?[]", pattern):
        return {f"<{pattern}>": pattern}  # the compiler may know where it is
    for folder in folders:
        if names := {name for root in roots for name in _matches(project, root, folder, pattern)}:
            return {_path(folder, name): name for name in sorted(names)}
    raise BuildError(f"{project.file_name}: no file matches '{pattern}' in build.{key}.")


def _matches(project: Project, root: Path, folder: str, pattern: str) -> Iterator[str]:
    left_out = {Path(project.generated_dir), Path(BUILD_FOLDER)}
    for excluded in project.build["exclude"]:
        left_out.update(map(Path, glob.glob(excluded, root_dir=root, recursive=True)))
    for name in glob.glob(pattern, root_dir=root / folder, recursive=True):
        path = Path(_path(folder, name))
        is_left_out = not left_out.isdisjoint([path, *path.parents]) or is_marked(root / path)
        if (root / path).is_file() and not is_left_out:
            yield Path(name).as_posix()


def _path(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))
