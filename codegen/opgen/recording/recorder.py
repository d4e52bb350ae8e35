"""Decides which calls to keep, so that a small recording is still a varied one."""

from __future__ import annotations

import hashlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opgen.recording.call import Call, View, map_leaves
from opgen.recording.capture import Capture, Unstorable, random_states
from opgen.recording.private.state import is_unobserved, unobserved
from opgen.recording.writer import Writer
from opgen.runtime.python.private.compiler import hidden_from_dynamo

_MOST_SHAPES, _MOST_WITH_VALUES = 1000, 64  # of one function
_REPEATS = (2, 16, 256)  # the later calls of one shape that are kept
_RESERVE = 1 / 16  # of the limit, which only calls of a new kind may take
_SECONDS_BETWEEN_COUNTS = 1

_FULL = "--limit was reached"
_NO_ROOM = "values did not fit in --limit"
_ENOUGH_VALUES = f"values are kept for {_MOST_WITH_VALUES} calls, and for calls of a new kind"
_ENOUGH_SHAPES = f"it had more than {_MOST_SHAPES} shapes"


class _Rank(NamedTuple):
    """How much a call is wanted."""

    share: float  # of the room that is left, so that some is left for the next
    factor: float  # of the most shapes and values


_NEW_KIND, _NEW_SHAPE, _REPEAT = _Rank(1 / 2, 2), _Rank(1 / 16, 1), _Rank(1 / 64, 1 / 2)


class _Plan(NamedTuple):
    capture: Capture
    shape: bytes
    kind: bytes
    room: float  # for its values
    why_no_values: str
    states: dict[str, bytes]  # of the generators, before the call


@dataclass
class _Function:
    lines: dict[bytes, int] = field(default_factory=dict)  # the first, by shape
    kinds: set[bytes] = field(default_factory=set)  # of the calls whose values are kept
    with_values: int = 0


class Recorder:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.seen: Counter[str] = Counter()
        self.functions: dict[str, _Function] = defaultdict(_Function)
        self.is_on = True
        self._lock = threading.RLock()
        self._counted_at = time.monotonic()

    @hidden_from_dynamo
    def record(
        self,
        function: str,
        run: Callable[[], object],
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> object:
        """Make the call. Whatever goes wrong in recording it, the program doesn't notice."""
        if not self.is_on or is_unobserved():
            return run()
        plan = None
        with self._bookkeeping(function):
            self.seen[function] += 1
            plan = self._plan(Capture(function, arguments, keywords))
        try:
            result = run()
        except Exception:
            if plan:
                self.leave_out(function, "it raised")
            raise
        if plan:
            with self._bookkeeping(function), unobserved():
                self._write(plan, result)
        return result

    def leave_out(self, function: str, reason: str) -> None:
        with self._lock:
            self.writer.leave_out(function, reason)

    def stop(self) -> None:
        self.is_on = False
        with self._lock:
            self.writer.write_counts()

    @contextmanager
    def _bookkeeping(self, function: str) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except Unstorable as reason:
                self.writer.leave_out(function, f"it has {reason}")
            except Exception as error:
                why = getattr(error, "strerror", None) or type(error).__name__
                self.writer.leave_out(function, f"storing it failed: {why}")
            if time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS:
                self._counted_at = time.monotonic()
                with suppress(OSError):  # `stop` tries again
                    self.writer.write_counts()

    def _plan(self, capture: Capture) -> _Plan | None:
        """Count the call, and decide whether it gets a line."""
        call, writer = capture.call, self.writer
        known, shape = self.functions[call.function], _digest(call.shape)
        if is_repeat := shape in known.lines:
            writer.counts[known.lines[shape]] += 1
            if writer.counts[known.lines[shape]] not in _REPEATS:
                return None
        kind = _digest(_kind_of(call))
        rank = _REPEAT if is_repeat else _NEW_SHAPE if kind in known.kinds else _NEW_KIND
        is_full = rank is not _NEW_KIND and writer.room < writer.limit * _RESERVE
        if not is_repeat and (is_full or len(known.lines) >= _MOST_SHAPES * rank.factor):
            writer.leave_out(call.function, _FULL if is_full else _ENOUGH_SHAPES)
            return None
        room, why_no_values = writer.room * rank.share, ""
        if known.with_values >= _MOST_WITH_VALUES * rank.factor:
            why_no_values = _ENOUGH_VALUES
        elif call.size > room or is_full:
            why_no_values = _NO_ROOM
        if not why_no_values:
            with unobserved():
                capture.copy_memory()
        elif is_repeat:
            return None
        return _Plan(capture, shape, kind, room, why_no_values, random_states(call.blocks))

    def _write(self, plan: _Plan, result: object) -> None:
        capture, writer = plan.capture, self.writer
        call, after = capture.with_result(result), random_states(capture.call.blocks)
        drawn = {device: old for device, old in plan.states.items() if after[device] != old}
        known, line = self.functions[call.function], None
        is_new = plan.shape not in known.lines
        if not plan.why_no_values and call.size <= plan.room:
            line = writer.add(replace(capture.with_writes(call), random=drawn), capture.memory)
        if line:
            known.with_values += 1
            known.kinds.add(plan.kind)
        elif is_new:
            line = writer.add(replace(call, random=dict.fromkeys(drawn, b"")), None)
            writer.leave_out(call.function, (plan.why_no_values or _NO_ROOM) if line else _FULL)
        if line and is_new:
            known.lines[plan.shape] = line
            writer.counts[line] += 1


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=12).digest()


def _kind_of(call: Call) -> str:
    """What often decides a kernel's path: all but the exact sizes and numbers."""

    def rough(leaf: object) -> object:
        if isinstance(leaf, View):
            order = sorted(range(len(leaf.shape)), key=leaf.stride.__getitem__)
            sizes = [min(size, 2) for size in leaf.shape]
            return leaf.dtype, sizes, order, 0 in leaf.stride, leaf.block, leaf.requires_grad
        if isinstance(leaf, int | float) and not isinstance(leaf, bool):
            return type(leaf), leaf > 0, leaf < 0
        return leaf

    scale = call.size.bit_length() // 3
    devices = {block.device for block in call.blocks}
    given = map_leaves(rough, call.given)
    return repr((given, list(call.keywords), sorted(devices), call.autocast, scale))
