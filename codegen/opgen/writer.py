"""Brings a project's folder in line with the emitted text. Nothing else writes generated files."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from opgen import __version__
from opgen.build.files import PARTIAL, has_content, is_marked, marked_version, write_atomically
from opgen.build.manifest import BuildError, Manifest
from opgen.emit.manifest import stub_checksum
from opgen.emit.project import Output
from opgen.layout import BINARY, UNFINISHED
from opgen.neighbours import earlier_outputs


@dataclass(frozen=True)
class Changes:
    """Paths relative to the project."""

    written: list[str]
    created: list[str]  # stubs
    removed: list[str]
    left: list[str]  # stubs that the user has changed, and that the YAML no longer asks for

    def __bool__(self) -> bool:
        return bool(self.written or self.created or self.removed)


def find_changes(root: Path, output: Output) -> Changes:
    _check_stays_inside(root, [*output.generated, *output.stubs])
    folders = [root / folder for folder in output.folders]
    for folder in folders:
        _check_is_ours(folder)
    orphans: list[Path] = []
    left: list[str] = []
    outdated: list[str] = []
    for previous in earlier_outputs(root, output.project):
        if previous.package_dir.resolve().is_relative_to(root.resolve()):
            folders += [root / previous.generated_dir, previous.package_dir / "_generated"]
            has_moved = previous.package_dir != root / output.project.package_dir
            if has_moved or previous.abi != output.project.target.name:
                orphans += previous.package_dir.glob(f"{BINARY}.*.so")
        for path in _old_stubs(root, previous, output):
            is_untouched = stub_checksum((root / path).read_bytes()) == previous.stubs[path]
            if path in output.stubs:
                outdated += [path] * is_untouched
            elif is_untouched:
                orphans.append(root / path)
            else:
                left.append(path)
    expected = {root / path for path in output.generated}
    for folder in dict.fromkeys(folders):
        orphans += [path for path in _files(folder) if path not in expected and is_marked(path)]
    return Changes(
        [path for path, text in output.generated.items() if _is_stale(root / path, text)],
        [path for path in output.stubs if path in outdated or not os.path.lexists(root / path)],
        sorted({path.relative_to(root).as_posix() for path in orphans}),
        left,
    )


def _is_stale(path: Path, text: str) -> bool:
    is_the_users = path.name == ".gitattributes" and path.exists() and not is_marked(path)
    return not is_the_users and not has_content(path, text.encode())


def check_is_no_downgrade(root: Path, changes: Changes, spec_file: str) -> None:
    versions = (marked_version(root / path) for path in changes.written + changes.removed)
    newest = max(versions, key=_release, default="")
    if _release(newest) > _release(__version__):
        raise BuildError(
            f"the generated files are from opgen {newest}, and this is {__version__}."
            f" Upgrade opgen, or overwrite them with `opgen generate --force {spec_file}`."
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _old_stubs(root: Path, previous: Manifest, output: Output) -> list[str]:
    """Those that the YAML no longer asks for, or would now start in another way."""
    checksums = {path: stub_checksum(text.encode()) for path, text in output.stubs.items()}
    return [
        path
        for path, checksum in previous.stubs.items()
        if checksum != checksums.get(path) and (root / path).is_file()
        if (root / path).resolve() == root.resolve() / path and ".." not in Path(path).parts
    ]


def apply(root: Path, output: Output, changes: Changes) -> None:
    # Until it is gone, no build trusts the files, even if the YAML is changed back.
    unfinished = root / output.project.generated_dir / UNFINISHED
    if changes:
        write_atomically(unfinished, b"")
    for path in changes.removed:
        (root / path).unlink()
        _remove_if_empty((root / path).parent)
    for path in changes.created:
        write_atomically(root / path, output.stubs[path].encode())
    for path in changes.written:
        write_atomically(root / path, output.generated[path].encode())
    if unfinished.exists():  # on a read-only disk, `missing_ok` is not enough
        unfinished.unlink()


def _files(folder: Path) -> list[Path]:
    found = []
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if child != "__pycache__"]
        found += [Path(parent, name) for name in names if name != PARTIAL]
    return found


def _check_is_ours(folder: Path) -> None:
    files = [path for path in _files(folder) if not path.name.startswith(".")]
    if files and not any(map(is_marked, files)):
        raise BuildError(f"{folder} holds files that opgen did not write. Move them elsewhere.")


def _check_stays_inside(root: Path, paths: list[str]) -> None:
    for folder in sorted({os.path.dirname(path) for path in paths}):
        if not (root / folder).resolve().is_relative_to(root.resolve()):
            raise BuildError(f"{root / folder} is a link that leads out of the project.")


def _remove_if_empty(folder: Path) -> None:
    while {entry.name for entry in folder.iterdir()} <= {"__pycache__"}:
        shutil.rmtree(folder)
        folder = folder.parent
