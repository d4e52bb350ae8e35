"""What the watchers of one block share: the report, and what becomes of a mismatch."""

from __future__ import annotations

import shlex
import threading
from dataclasses import replace
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from torch import Tensor

from opgen.recording.call import Call
from opgen.recording.capture import Capture
from opgen.recording.writer import Writer, check_can_hold_calls
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.recorded import by_name, show_call
from opgen.verify.sampling.subject import Subject
from opgen.verify.watching.places import ModuleNames, Place
from opgen.verify.watching.report import Report

_MOST_KEPT = 10  # mismatches of one op


class Pending(Protocol):
    def cancel(self) -> None: ...


class Session:
    def __init__(self, folder: Path | None, limit: float, raises: bool) -> None:
        if folder:
            check_can_hold_calls(folder)
        self.folder, self.limit, self.raises = folder and folder.absolute(), limit, raises
        self.report, self.modules = Report(), ModuleNames()
        self.lock = threading.RLock()
        self.pending: WeakSet[Pending] = WeakSet()  # the checks that wait for a backward pass
        self._writer: Writer | None = None

    def end(self) -> None:
        for check in list(self.pending):
            check.cancel()

    def mismatch(
        self,
        difference: str,
        subject: Subject,
        place: Place,
        capture: Capture,
        incoming: dict[str, Tensor],
    ) -> None:
        name, module = subject.op.schema.full_name, self.modules.name_of(place)
        where = ", ".join(
            filter(None, [module and f"in {module}", place.line and f"at {place.line}"])
        )
        lines = [f"{capture.call.function}{where and ' '}{where}: {difference}"]
        lines.append(f"  arguments: {show_call(by_name(subject.op.schema, capture.call))}")
        with self.lock:
            self.report.ops[name].mismatches += 1
            is_kept = self.report.ops[name].mismatches <= _MOST_KEPT
            if self.folder and is_kept:
                call = replace(capture.call, place=where.removeprefix("in ").removeprefix("at "))
                lines.append(
                    f"  {self._save(self.folder, subject, call, capture.memory, incoming)}"
                )
            if is_kept:
                self.report.mismatches.append(_mismatch(lines, name, module, place))
        if self.raises:  # another one, or the report would keep the model's frames alive
            raise _mismatch(lines, name, module, place) from None

    def _save(
        self,
        folder: Path,
        subject: Subject,
        call: Call,
        memory: list[Tensor],
        incoming: dict[str, Tensor],
    ) -> str:
        gradients = Capture("", [], incoming)
        gradients.copy_memory()
        views = gradients.call.keywords.items()
        call = replace(
            call,
            incoming={n: replace(view, block=view.block + len(memory)) for n, view in views},
            blocks=[*call.blocks, *gradients.blocks],
        )
        try:
            self._writer = self._writer or Writer(folder, self.limit)
            if (line := self._writer.add(call, [*memory, *gradients.memory])) is None:
                return f"not saved: {call.size / 1e9:.2g} GB more don't fit in `limit`"
            self._writer.counts[line] += 1
            self._writer.write_counts()
        except OSError as error:
            return f"not saved: {error}"
        spec = subject.library.origin.spec
        command = ["opgen", "test", *filter(None, [spec]), "--op", call.name, "--calls", folder]
        return f"repeat: {shlex.join(map(str, command))}"


def _mismatch(lines: list[str], op: str, module: str, place: Place) -> Mismatch:
    mismatch = Mismatch("\n".join(lines))
    mismatch.op, mismatch.module, mismatch.line = op, module, place.line
    return mismatch
