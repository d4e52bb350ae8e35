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
from opgen.model.layout import BINARY, UNFINISHED
from opgen.project.neighbours import earlier_outputs
from opgen.project.ownership import Ownership, journal_of, read_ownership

_BINARY_NAME = re.compile(rf"{BINARY}(\.abi3\.so|\.cpython-[\w-]+\.so|(\.cp[\w-]+)?\.pyd)")


@dataclass(frozen=True)
class Changes:
    """What generating would do. The paths are relative to the project."""

    written: list[str]
    created: list[str]  # stubs
    removed: list[str]
    left: list[str]  # stubs that the user has changed, and that the YAML no longer asks for
    in_the_way: list[str]  # those of `written` where a file of the user's lies
    unlisted: list[str]  # files in opgen's folders that have its mark, and nothing else to show

    def __bool__(self) -> bool:
        return bool(self.written or self.created or self.removed)


def find_changes(root: Path, output: Output) -> Changes:
    _check_stays_inside(root, [*output.generated, *output.stubs])
    earlier = earlier_outputs(root, output.project)
    ownership = read_ownership(root, output.project.generated_dir, earlier)
    for folder in output.folders:
        _check_is_ours(folder, output, ownership)
    kept = {(root / path).resolve() for path in (*output.generated, _journal_path(output))}
    orphans = [
        p for p in ownership.listed if ownership.wrote(p) and (root / p).resolve() not in kept
    ]
    left: list[str] = []
    outdated: list[str] = []
    for previous in earlier:
        orphans += _old_binaries(root, previous, output)
        for path in _old_stubs(root, previous, output):
            is_untouched = stub_checksum((root / path).read_bytes()) == previous.stubs[path]
            if path in output.stubs:
                if is_untouched:
                    outdated.append(path)
            elif is_untouched:
                orphans.append(path)
            else:
                left.append(path)
    written = [path for path, text in output.generated.items() if _is_stale(root / path, text)]
    taken = [path for path in written if not ownership.may_overwrite(path)]
    present = [path for folder in output.folders for path in _files(root, folder)]
    others = set(present) - {*output.generated, *orphans, _journal_path(output)}
    return Changes(
        written=written,
        created=[p for p in output.stubs if p in outdated or not os.path.lexists(root / p)],
        removed=sorted(set(orphans)),
        left=left,
        # Where names ignore case, a renamed op's file is there under the name of an orphan.
        in_the_way=[path for path in taken if not _is_among(root, path, orphans)],
        unlisted=sorted(path for path in others if is_marked(root / path)),
    )


def _journal_path(output: Output) -> str:
    return f"{output.project.generated_dir}/{UNFINISHED}"


def _is_among(root: Path, path: str, others: list[str]) -> bool:
    status = (root / path).lstat()
    return any(os.path.samestat(status, (root / other).lstat()) for other in others)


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


def _old_binaries(root: Path, previous: Manifest, output: Output) -> list[str]:
    folder = previous.package_dir
    has_moved = folder != root / output.project.package_dir
    is_outdated = has_moved or previous.abi != output.project.target.name
    if not is_outdated or not folder.resolve().is_relative_to(root.resolve()):
        return []
    binaries = (path for path in folder.glob(f"{BINARY}.*") if _BINARY_NAME.fullmatch(path.name))
    return [path.relative_to(root).as_posix() for path in binaries]


def _old_stubs(root: Path, previous: Manifest, output: Output) -> list[str]:
    """The earlier stubs that the YAML no longer asks for, or whose text would now differ."""
    checksums = {path: stub_checksum(text.encode()) for path, text in output.stubs.items()}
    return [
        path
        for path, checksum in previous.stubs.items()
        if checksum != checksums.get(path) and (root / path).is_file()
        if (root / path).resolve() == root.resolve() / path and ".." not in Path(path).parts
    ]


def apply(root: Path, output: Output, changes: Changes) -> None:
    if changes.in_the_way:
        raise BuildError(
            f"opgen would overwrite what it did not write: {named(changes.in_the_way)}."
            " Move or delete that. Nothing was written."
        )
    # Until it is gone, no build trusts the files, even if the YAML is changed back.
    unfinished = root / _journal_path(output)
    if changes:
        write_atomically(unfinished, journal_of([*output.generated, *changes.removed]))
    for path in changes.removed:
        (root / path).unlink()
        _remove_if_empty((root / path).parent)
    for path in changes.created:
        write_atomically(root / path, output.stubs[path].encode())
    for path in changes.written:
        write_atomically(root / path, output.generated[path].encode())
    if unfinished.exists():  # on a read-only disk, `missing_ok` is not enough
        unfinished.unlink()


def named(paths: list[str]) -> str:
    shown, rest = paths[:5], paths[5:]
    return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")


def _files(root: Path, folder: str) -> list[str]:
    found = []
    for parent, children, names in os.walk(root / folder):
        children[:] = [child for child in children if child != "__pycache__"]
        found += [Path(parent, name) for name in names if name != PARTIAL]
    return sorted(path.relative_to(root).as_posix() for path in found)


def _check_is_ours(folder: str, output: Output, ownership: Ownership) -> None:
    """opgen takes no folder that is in use: a build skips its sources, and git folds it away."""
    if folder in ownership.known_folders:
        return
    root = ownership.root
    files = [path for path in _files(root, folder) if not Path(path).name.startswith(".")]
    if files and not any(path in output.generated and is_marked(root / path) for path in files):
        raise BuildError(
            f"{folder} holds files that opgen did not write there: {named(files)}."
            " Move them, or give opgen another folder."
        )


def _check_stays_inside(root: Path, paths: list[str]) -> None:
    for folder in sorted({os.path.dirname(path) for path in paths}):
        if not (root / folder).resolve().is_relative_to(root.resolve()):
            raise BuildError(f"{root / folder} is a link that leads out of the project.")


def _remove_if_empty(folder: Path) -> None:
    while not folder.is_symlink() and set(os.listdir(folder)) <= {"__pycache__"}:
        shutil.rmtree(folder)
        folder = folder.parent
