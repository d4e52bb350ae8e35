"""Where `opgen.load` keeps files."""

from __future__ import annotations

import atexit
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from opgen.build.cache import cache_root
from opgen.build.files import locked
from opgen.build.manifest import BuildError
from opgen.project.freshness import state_of

KEPT = 8  # folders in the cache
SEAL = ".opgen-seal"  # only a folder that has one is ever removed
_ROOM_TO_LINK = 256 << 20  # bytes


class CacheFailed(Exception):
    pass


@cache
def own_folder() -> Path:
    """A folder that is removed when this process exits, but not when a forked child does."""
    folder, owner = tempfile.mkdtemp(prefix="opgen-"), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return Path(folder)


def stage_folder(name: str) -> Path:
    """A folder in the cache, or a temporary one if the cache can't be written."""
    with suppress(OSError):
        if root := cache_root():
            folder = _opened(root / "load" / name)
            seals = sorted(folder.parent.glob(f"*/{SEAL}"), key=os.path.getmtime, reverse=True)
            for seal in seals[KEPT:]:
                with locked(seal.parent):
                    shutil.rmtree(seal.parent)
            return folder
    return temporary_folder(name)


def temporary_folder(name: str) -> Path:
    return _opened(own_folder() / "load" / name)


@contextmanager
def noticing_a_full_cache(folder: Path) -> Iterator[None]:
    """Raise CacheFailed if a build in `folder` fails, and might succeed outside the cache."""
    try:
        yield
    except (OSError, BuildError) as error:
        is_in_cache = not folder.is_relative_to(own_folder())
        if is_in_cache and (isinstance(error, OSError) or _lacked_room(folder, str(error))):
            raise CacheFailed from error
        raise


def _lacked_room(folder: Path, output: str) -> bool:
    # A quota shows only in the compiler's words, and a full disk may have lost the linker's.
    is_said = any(os.strerror(code) in output for code in (errno.ENOSPC, errno.EDQUOT))
    return is_said or shutil.disk_usage(folder).free < _ROOM_TO_LINK


def _opened(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SEAL).touch()
    return folder


@contextmanager
def sealed(folder: Path) -> Iterator[None]:
    """Empty the folder first, unless it is just as its last user left it."""
    seal = _opened(folder) / SEAL
    if seal.read_bytes() != _state(folder):
        for path in set(folder.iterdir()) - {seal}:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
    try:
        yield
    finally:
        seal.write_bytes(_state(folder))


def _state(folder: Path) -> bytes:
    return state_of(set(folder.rglob("*")) - {folder / SEAL})
