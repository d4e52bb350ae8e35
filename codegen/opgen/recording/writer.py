"""Adds one run's calls to a recording, within a limit on the folder's size."""

from __future__ import annotations

import ctypes
import json
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from opgen.build.files import PARTIAL, locked, write_atomically
from opgen.build.manifest import BuildError
from opgen.recording.call import Call
from opgen.recording.encoding import as_line
from opgen.recording.layout import COUNTS, FORMAT, HEADER, LOG, VERSION, check_header, data_file

_PAGE = 4096  # bytes that the smallest file takes on a disk
_FOR_BOOKKEEPING = 8 * _PAGE
_FOR_A_COUNT = 64  # in two copies, while the file is replaced
_MOST_REASONS = 64
_IGNORE = ".gitignore"


def check_can_hold_calls(folder: Path) -> None:
    """A folder with other files would have them hidden from git."""
    if folder.exists() and not folder.is_dir():
        raise BuildError(f"{folder} is a file. Name a folder for the calls.")
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if HEADER in names:
        check_header(folder)
    elif names - {PARTIAL}:
        raise BuildError(f"{folder} has other files. Name a new folder, or an earlier recording.")


class Writer:
    """At every moment the folder is whole, since a call's line is written after its memory."""

    def __init__(self, folder: Path, limit: float) -> None:
        """`limit` is in bytes, and includes what the folder has already."""
        self.folder = folder = folder.absolute()
        check_can_hold_calls(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            header = json.dumps({"format": FORMAT, "version": VERSION})
            for name, text in ((HEADER, header), (_IGNORE, "*")):
                if not (folder / name).exists():
                    write_atomically(folder / name, f"{text}\n".encode())
        used = sum(_on_disk(path.lstat().st_size) for path in folder.rglob("*"))
        self.limit, self.room = limit, int(limit) - used - _FOR_BOOKKEEPING
        self.run = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self.lines = 0
        self.counts: Counter[int] = Counter()  # of the calls that each line stands for
        self._left_out: dict[str, Counter[str]] = {}  # by function and reason

    def add(self, call: Call, memory: Sequence[Tensor] | None) -> int | None:
        """The number of its line, or None if there is no room. Without memory, it is a shape."""
        size = 0 if memory is None else _on_disk(call.size)
        size += len(as_line(call, 1 << 31)) + _FOR_A_COUNT
        if size > self.room:
            return None
        self.room -= size
        self.run.mkdir(exist_ok=True)
        data = data_file(self.run, self.lines + 1)
        try:
            line = as_line(call, None if memory is None else _write_memory(data, memory))
            with (self.run / LOG).open("ab") as log:
                log.write(line)
        except BaseException:
            self.room = 0  # a line may be half written, so none may follow it
            raise
        self.lines += 1
        return self.lines

    def leave_out(self, function: str, reason: str) -> None:
        reasons = self._left_out.get(function, Counter())
        if reason not in reasons:
            if sum(map(len, self._left_out.values())) >= _MOST_REASONS:
                function, reason = "other functions", "various reasons"
            reasons = self._left_out.setdefault(function, Counter())
        reasons[reason] += 1

    @property
    def left_out(self) -> list[tuple[str, str, int]]:
        return [(name, *item) for name, why in self._left_out.items() for item in why.items()]

    def write_counts(self) -> None:
        if self.lines or self._left_out:
            content = {"calls": self.counts, "left_out": self.left_out}
            write_atomically(self.run / COUNTS, json.dumps(content).encode())


def _on_disk(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def bytes_of(tensor: Tensor) -> memoryview:
    """Of a contiguous tensor on the CPU, which must outlive them."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def _write_memory(path: Path, memory: Sequence[Tensor]) -> int:
    checksum = 0
    with path.open("wb") as file:
        for block in (one.cpu() for one in memory if len(one)):
            checksum = zlib.crc32(bytes_of(block), checksum)
            file.write(bytes_of(block))
    return checksum
