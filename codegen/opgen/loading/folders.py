"""Where `opgen.load` keeps files."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from opgen.build.cache import cache_root
from opgen.build.files import locked
from opgen.freshness import state_of

KEPT = 8  # folders in the cache
SEAL = ".opgen-seal"  # only a folder that has one is ever removed


@cache
def own_folder() -> Path:
    """It lasts as long as this process, and a forked child leaves it alone."""
    folder, owner = tempfile.mkdtemp(prefix="opgen-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return Path(folder)


def stage_folder(name: str) -> Path:
    """In the cache, if that can be written."""
    with suppress(OSError):
        if root := cache_root():
            folder = _opened(root / "load" / name)
            seals = sorted(folder.parent.glob(f"*/{SEAL}"), key=os.path.getmtime, reverse=True)
            for seal in seals[KEPT:]:
                with locked(seal.parent):
                    shutil.rmtree(seal.parent)
            return folder
    return _opened(own_folder() / "load" / name)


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
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    try:
        yield
    finally:
        seal.write_bytes(_state(folder))


def _state(folder: Path) -> bytes:
    return state_of(set(folder.rglob("*")) - {folder / SEAL})
