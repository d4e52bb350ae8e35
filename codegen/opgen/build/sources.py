"""Finds the user's source files."""

from __future__ import annotations

import glob
import os
import string
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from opgen.model.building import BOOTSTRAP, KernelBuild
from opgen.model.layout import MANIFEST
from opgen.spec.spec_file import included

from .files import is_marked
from .manifest import BuildError, Manifest

COMPILED = (".cpp", ".cu")
HEADERS = (".h", ".hpp", ".cuh", ".inc", ".ipp")
_SOURCES = (*COMPILED, ".c", ".cc", ".cxx")
_CODE = (*_SOURCES, *HEADERS, ".hh")
# A dot stays, since `x.add(y)` says nothing of a kernel named add.
_BETWEEN_NAMES = {ord(char): " " for char in string.punctuation if char not in "_."}


def files_under(root: Path, folder: str) -> list[str]:
    """List a folder's files relative to `root`, without hidden files and Python's caches."""
    found = glob.glob(f"{glob.escape(folder)}/**", root_dir=root, recursive=True)
    return sorted(_posix(p) for p in found if "__pycache__" not in p and (root / p).is_file())


def _posix(path: str) -> str:
    return Path(os.path.normpath(path)).as_posix()


def header_folders(include_dirs: Iterable[str]) -> list[str]:
    """Where the compiler looks for `build.headers`, in its order."""
    return [".", "csrc", *include_dirs]


def user_sources(manifest: Manifest) -> tuple[list[str], list[str]]:
    """Return the sources that are always compiled, and the sources that need CUDA."""
    root = manifest.root
    found = [path for path in files_under(root, "csrc") if path.endswith(COMPILED)]
    for_cuda = _matches(manifest, "cuda_sources")
    found += _matches(manifest, "sources") + for_cuda
    left_out = _included_as_headers(manifest)
    left_out.add(Path(manifest.generated_dir))
    left_out.update(map(Path, _matches(manifest, "exclude")))
    left_out.update(
        Path(path) for one in manifest.own_builds for path in own_sources(manifest, one)
    )
    kept = [
        path
        for path in dict.fromkeys(found)
        if left_out.isdisjoint([Path(path), *Path(path).parents])
        if (root / path).is_file() and not _is_made_by_a_tool(root / path)
    ]
    for_cuda += [path for path in kept if path.endswith(".cu") or path.startswith("csrc/cuda/")]
    return [p for p in kept if p not in for_cuda], [p for p in kept if p in for_cuda]


def own_sources(manifest: Manifest, kernel: KernelBuild) -> list[str]:
    """The user's files that are compiled for that kernel alone."""
    found = _globbed(manifest, kernel.sources, f"the sources of {kernel.label}")
    compiled = (path for path in dict.fromkeys(found) if path.endswith(_SOURCES))
    left_out = {*map(Path, _matches(manifest, "exclude")), *_included_as_headers(manifest)}
    kept = (path for path in compiled if left_out.isdisjoint([Path(path), *Path(path).parents]))
    return [path for path in kept if not _is_made_by_a_tool(manifest.root / path)]


def _included_as_headers(manifest: Manifest) -> set[Path]:
    """A source that serves as a header is compiled where it is included."""
    folders = header_folders(manifest.options["include_dirs"])
    return {Path(folder, name) for folder in folders for name in manifest.headers}


def _matches(manifest: Manifest, key: str) -> list[str]:
    return _globbed(manifest, manifest.options[key], "" if key == "exclude" else f"build.{key}")


def _globbed(manifest: Manifest, patterns: Iterable[str], where: str) -> list[str]:
    """With `where`, each pattern must match."""
    found = []
    for pattern in patterns:
        matches = glob.glob(pattern, root_dir=manifest.root, recursive=True)
        if not matches and where:
            raise BuildError(f"{manifest.spec_file}: no file matches '{pattern}' in {where}.")
        found += sorted(map(_posix, matches))
    return found


def needs_cuda(manifest: Manifest) -> bool:
    has_cuda_kernel = any(kernel.key == "CUDA" for kernel in manifest.kernels)
    return has_cuda_kernel or bool(user_sources(manifest)[1])


def sdist_files(manifest: Manifest) -> list[str]:
    """What a source distribution needs beside the packages that setuptools finds."""
    root = manifest.root
    specs = included(root / manifest.spec_file, manifest.include)
    files = [manifest.spec_file, *(path.relative_to(root).as_posix() for path in specs)]
    files += [*manifest.files, f"{manifest.generated_dir}/{MANIFEST}"]
    files += [BOOTSTRAP] if (root / BOOTSTRAP).is_file() else []
    return sorted({*files, *(distributed_files(manifest) if manifest.sources else ())})


def code_files(manifest: Manifest) -> list[str]:
    """The user's sources and headers that the binary may be compiled from."""
    found = (path for path in distributed_files(manifest) if path.endswith(_CODE))
    return [path for path in found if not _is_made_by_a_tool(manifest.root / path)]


def _is_made_by_a_tool(path: Path) -> bool:
    """hipify writes its translations beside their originals."""
    with path.open("rb") as file:
        return is_marked(path) or b"generated by hipify" in file.read(100)


def distributed_files(manifest: Manifest) -> list[str]:
    """All that a source distribution needs for the binary."""
    sources = [path for paths in user_sources(manifest) for path in paths]
    sources += [path for one in manifest.own_builds for path in own_sources(manifest, one)]
    named = [path for path in manifest.headers if (manifest.root / path).is_file()]
    folders = {*manifest.options["include_dirs"], *map(os.path.dirname, sources + named)}
    found = [manifest.spec_file, *files_under(manifest.root, "csrc"), *sources, *named]
    for folder in sorted(set(map(_posix, folders))):
        if folder == ".":
            near = os.listdir(manifest.root)
        else:
            near = files_under(manifest.root, folder) if _is_inside(folder) else []
        found += [path for path in near if path.endswith(HEADERS)]
    return sorted(set(filter(_is_inside, map(_posix, found))))


def _is_inside(path: str) -> bool:
    return not os.path.isabs(path) and path.split("/")[0] != ".."


def missing_declarations(manifest: Manifest, sources: list[str]) -> dict[str, list[str]]:
    """For each source, the generated headers of kernels that it may define but doesn't include.

    The linker doesn't see return types, so only the compiler can tell that one is wrong.
    """
    headers = defaultdict(set)
    for kernel in manifest.kernels:
        if kernel.header:
            headers[kernel.function.rpartition("::")[2]].add(kernel.header)
    missing = {}
    for source in sources:
        text = (manifest.root / source).read_text("utf-8", errors="replace")
        names = set(text.translate(_BETWEEN_NAMES).split()) if "Tensor" in text else set()
        found = {header for name in names & headers.keys() for header in headers[name]}
        missing[source] = sorted(h for h in found if "/".join(h.split("/")[-3:]) not in text)
    return missing
