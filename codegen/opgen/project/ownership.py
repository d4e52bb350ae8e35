"""Tells opgen's files from the user's. The mark alone can't, since a copy has it too."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opgen.build.files import is_marked
from opgen.build.manifest import Manifest
from opgen.emit.templating import MARK
from opgen.model.layout import MANIFEST, UNFINISHED

# The manifest of 0.1.0 lists only sources and kernels' headers. These are its other files.
_FIRST_RELEASE = {
    "{generated}": "ops.schema.json sources.cmake",
    "{generated}/backend/opgen_backend": """
        __init__.py backend.py compile.py cuda.py explain.py files.py manifest.py ninja_file.py
        sources.py spec_file.py toolchain.py torch_install.py""",
    "{generated}/opgen": """
        aten_kernel.h autocast.ipp autograd.ipp backend.ipp backward.ipp boxing.ipp call.h compat.h
        concrete.h definition.h definition.ipp entry.h formula.h formula.ipp inputs.ipp marshal.h
        numbers.h numbers.ipp op.h overloads.ipp readers.h registry.ipp results.ipp
        stable_kernel.h target.h target.ipp values.ipp""",
    "{package}": "__init__.py _ops.py",
    "{package}/_runtime": """
        __init__.py batching.py call.py description.py kernels.py library.py loader.py private.py
        results.py spec_file.py values.py""",
    "{package}/_runtime/stable": """
        __init__.py autocast.py autograd.py description.py formula.py library.py record.py
        shortcut.py stubs.py""",
    "{package}/_runtime/typed": "__init__.py func.py parallel.py survival.py tags.py tensor.py",
}


@dataclass(frozen=True)
class Ownership:
    """Paths are relative to `root`."""

    root: Path
    listed: frozenset[str]  # by a manifest, or by a run that was interrupted before it wrote one
    known_folders: frozenset[str]  # of which a manifest lists all that opgen wrote

    def wrote(self, path: str) -> bool:
        is_inside = (self.root / path).resolve().is_relative_to(self.root.resolve())
        return path in self.listed and is_inside and is_marked(self.root / path)

    def may_overwrite(self, path: str) -> bool:
        """Whether a generated file may take the place of what is at `path`."""
        file = self.root / path
        if not os.path.lexists(file) or _is_empty(file):
            return True
        # A folder loses its manifest when it is moved, or in a merge. The name must then do.
        is_known = any(path.startswith(f"{folder}/") for folder in self.known_folders)
        return self.wrote(path) if is_known else is_marked(file)


def read_ownership(root: Path, generated_dir: str, earlier: list[Manifest]) -> Ownership:
    listed: set[str] = set()
    known: set[str] = set()
    for manifest in earlier:
        generated, package = _folders_of(manifest)
        listed |= {f"{generated}/{name}" for name in (MANIFEST, UNFINISHED, ".gitattributes")}
        listed |= {f"{package}/.gitattributes", *(manifest.files or _of_first_release(manifest))}
        if manifest.files:
            known |= {generated, package}
    for folder in {generated_dir, *(manifest.generated_dir for manifest in earlier)}:
        if (journal := root / folder / UNFINISHED).is_file():
            listed.update(journal.read_text("utf-8", errors="replace").splitlines()[1:])
    return Ownership(root, frozenset(listed), frozenset(known))


def journal_of(paths: Iterable[str]) -> bytes:
    """The content of the UNFINISHED file, which lists a run's files until its manifest does."""
    return "".join(f"{line}\n" for line in (MARK, *paths)).encode()


def _folders_of(manifest: Manifest) -> tuple[str, str]:
    package = Path(manifest.python_dir, *manifest.package.split("."), "_generated")
    return manifest.generated_dir, package.as_posix()


def _of_first_release(manifest: Manifest) -> list[str]:
    generated, package = _folders_of(manifest)
    fixed = [
        f"{folder.format(generated=generated, package=package)}/{name}"
        for folder, names in _FIRST_RELEASE.items()
        for name in names.split()
    ]
    headers = [kernel.header for kernel in manifest.kernels if kernel.header]
    return [*fixed, *manifest.sources, *headers]


def _is_empty(file: Path) -> bool:
    """Whether a file has no content, as after a crash of the machine."""
    return file.is_file() and not file.is_symlink() and file.stat().st_size == 0
