"""Reads a recording. Nothing in it is imported, unpickled or run."""

from __future__ import annotations

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from opgen.recording.call import Call, as_memory
from opgen.recording.encoding import from_line
from opgen.recording.layout import COUNTS, LOG, check_header, damaged, data_file

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)


@dataclass(frozen=True)
class Recorded:
    call: Call
    run: Path
    line: int
    checksum: int | None  # of its memory. Without that, only its shapes are known
    count: int  # of the calls that it stands for

    def __str__(self) -> str:
        return f"{self.run / LOG}:{self.line}"

    @property
    def has_values(self) -> bool:
        return self.checksum is not None

    def memory(self, device: str = "") -> list[Tensor]:
        """A new copy of each block, on its own device unless one is named."""
        path, memory, checksum = data_file(self.run, self.line), [], 0
        if not path.is_file() or path.stat().st_size != self.call.size:
            raise damaged(path, f"it should be a file of {self.call.size} bytes")
        with path.open("rb") as file:
            for block in self.call.blocks:
                content = file.read(block.size)
                checksum = zlib.crc32(content, checksum)
                memory.append(as_memory(content).to(device or block.device))
        if checksum != self.checksum:
            raise damaged(path, "its checksum is wrong")
        return memory

    def afterwards(self, memory: list[Tensor]) -> list[Tensor]:
        """The blocks as the call left them."""
        return [memory[self.call.written.get(block, block)] for block in range(len(memory))]


@dataclass(frozen=True)
class Recording:
    calls: list[Recorded]
    left_out: Counter[tuple[str, str]]  # by function and reason

    def check_memory(self) -> None:
        for recorded in self.calls:
            if recorded.has_values:
                recorded.memory("cpu")


def read_recording(folder: Path) -> Recording:
    check_header(folder)
    recording = Recording([], Counter())
    for run in sorted(path for path in folder.iterdir() if path.is_dir()):
        counts, left_out = _counts(run / COUNTS)
        recording.left_out.update(left_out)
        calls, shapes = [], set()
        for line, call, checksum in _lines(run):
            # A run that was killed may not have counted its last shapes.
            count = counts.get(line, int(call.shape not in shapes))
            calls.append(Recorded(call, run, line, checksum, count))
            shapes.add(call.shape)
        if max(counts, default=0) > len(calls):
            raise damaged(run / LOG, f"it has {len(calls)} of at least {max(counts)} lines")
        recording.calls.extend(calls)
    return recording


def _lines(run: Path) -> Iterator[tuple[int, Call, int | None]]:
    content = (run / LOG).read_bytes() if (run / LOG).exists() else b""
    # A run that was killed may end in part of a line.
    for number, line in enumerate(content.split(b"\n")[:-1], 1):
        try:
            yield number, *from_line(line)
        except _MALFORMED as error:
            raise damaged(run / LOG, _why(error), number) from None


def _counts(path: Path) -> tuple[dict[int, int], dict[tuple[str, str], int]]:
    if not path.exists():
        return {}, {}
    try:
        content = json.loads(path.read_bytes())
        counts = {int(line): int(count) for line, count in content["calls"].items()}
        return counts, {(str(name), str(why)): int(n) for name, why, n in content["left_out"]}
    except (*_MALFORMED, OverflowError) as error:
        raise damaged(path, _why(error)) from None


def _why(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
