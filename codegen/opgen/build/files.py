"""Writing files so that an interruption, or a second process, does no harm."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opgen.layout import MARK

PARTIAL = ".opgen-partial"


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    """Hold a project's lock. A child that inherits the descriptor holds it until it ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"opgen: waiting for another opgen in {folder}", file=sys.stderr, flush=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:
            pass  # some network file systems can't lock a folder
        yield descriptor
    finally:
        os.close(descriptor)


def has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def is_marked(path: Path) -> bool:
    """Whether opgen wrote a file, for this project or for another."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(100)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / PARTIAL
    partial.unlink(missing_ok=True)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_if_changed(path: Path, content: bytes, mode: int = 0o666) -> None:
    if not has_content(path, content):
        write_atomically(path, content, mode)
