"""Finds the user's source files."""

from __future__ import annotations

import glob
import os
import string
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from .files import is_marked
from .manifest import BuildError, Manifest

COMPILED = (".cpp", ".cu")
HEADERS = (".h", ".hpp", ".cuh", ".inc", ".ipp")
# A dot stays, since `x.add(y)` says nothing of a kernel named add.
_BETWEEN_NAMES = {ord(char): " " for char in string.punctuation if char not in "_."}


def files_under(root: Path, folder: str) -> list[str]:
    """List a folder's files relative to `root`, without hidden files and Python's caches."""
    found = glob.glob(f"{glob.escape(folder)}/**", root_dir=root, recursive=True)
    return sorted(p for p in found if "__pycache__" not in p and (root / p).is_file())


def header_folders(include_dirs: Iterable[str]) -> list[str]:
    """Where the compiler looks for `build.headers`, in its order."""
    return [".", "csrc", *include_dirs]


def user_sources(manifest: Manifest) -> tuple[list[str], list[str]]:
    """Return the sources that are always compiled, and the sources that need CUDA."""
    root = manifest.root
    found = [path for path in files_under(root, "csrc") if path.endswith(COMPILED)]
    for_cuda = _matches(manifest, "cuda_sources")
    found += _matches(manifest, "sources") + for_cuda
    # A source that serves as a header is compiled where it is included.
    folders = header_folders(manifest.options["include_dirs"])
    left_out = {Path(folder, name) for folder in folders for name in manifest.headers}
    left_out.add(Path(manifest.generated_dir))
    left_out.update(map(Path, _matches(manifest, "exclude")))
    kept = [
        path
        for path in dict.fromkeys(found)
        if left_out.isdisjoint([Path(path), *Path(path).parents]) and not is_marked(root / path)
    ]
    for_cuda += [path for path in kept if path.endswith(".cu") or path.startswith("csrc/cuda/")]
    return [p for p in kept if p not in for_cuda], [p for p in kept if p in for_cuda]


def _matches(manifest: Manifest, key: str) -> list[str]:
    found = []
    for pattern in manifest.options[key]:
        matches = glob.glob(pattern, root_dir=manifest.root, recursive=True)
        if not matches and key != "exclude":
            raise BuildError(f"{manifest.spec_file}: no file matches '{pattern}' in build.{key}.")
        found += sorted(map(os.path.normpath, matches))
    return found


def distributed_files(manifest: Manifest) -> list[str]:
    """All that a source distribution needs for the binary."""
    sources = [path for paths in user_sources(manifest) for path in paths]
    named = [path for path in manifest.headers if (manifest.root / path).is_file()]
    folders = {*manifest.options["include_dirs"], *map(os.path.dirname, sources + named)}
    found = [manifest.spec_file, *files_under(manifest.root, "csrc"), *sources, *named]
    for folder in sorted({os.path.normpath(folder) for folder in folders}):
        if folder == ".":
            near = os.listdir(manifest.root)
        else:
            near = files_under(manifest.root, folder) if _is_inside(folder) else []
        found += [path for path in near if path.endswith(HEADERS)]
    return sorted(set(filter(_is_inside, map(os.path.normpath, found))))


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
