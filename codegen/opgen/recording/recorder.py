"""Decides which calls to keep, so that a small recording is still a varied one."""

from __future__ import annotations

import hashlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from opgen.recording.call import Call, View, map_leaves
from opgen.recording.capture import Capture, Unstorable, random_states
from opgen.recording.private.state import is_unobserved, unobserved
from opgen.recording.writer import Writer
from opgen.runtime.python.private.compiler import hidden_from_dynamo

# For each function, and again for its calls of a new kind.
_MOST_SHAPES, _MOST_WITH_VALUES = 1000, 64
_REPEATS = (2, 16, 256)  # the later calls of one shape that are kept
# How much of the room that is left a call may take, so that some is left for the next.
_SHARE_OF_NEW_KIND, _SHARE_OF_NEW_SHAPE, _SHARE_OF_REPEAT = 1 / 2, 1 / 16, 1 / 64
_RESERVE = 1 / 16  # of the limit, which only calls of a new kind may take
_SECONDS_BETWEEN_COUNTS = 1

_FULL = "--limit was reached"
_NO_ROOM = "values did not fit in --limit"
_ENOUGH_VALUES = f"values are kept for {_MOST_WITH_VALUES} calls, and for calls of a new kind"
_ENOUGH_SHAPES = f"it had more than {_MOST_SHAPES} shapes"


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
        finish = None
        with self._bookkeeping(function):
            self.seen[function] += 1
            finish = self._begin(Capture(function, arguments, keywords))
        try:
            result = run()
        except Exception:
            if finish:
                self.leave_out(function, "it raised")
            raise
        if finish:
            with self._bookkeeping(function), unobserved():
                finish(result)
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

    def _begin(self, capture: Capture) -> Callable[[object], None] | None:
        """Count the call. If it is to get a line, return what writes that, given the result."""
        call, writer = capture.call, self.writer
        known, shape = self.functions[call.function], _digest(call.shape)
        if is_repeat := shape in known.lines:
            writer.counts[known.lines[shape]] += 1
            if writer.counts[known.lines[shape]] not in _REPEATS:
                return None
        kind = _digest(_kind_of(call))
        allowance = 1 if kind in known.kinds else 2
        if not is_repeat and len(known.lines) >= _MOST_SHAPES * allowance:
            writer.leave_out(call.function, _ENOUGH_SHAPES)
            return None
        share = _SHARE_OF_NEW_SHAPE if kind in known.kinds else _SHARE_OF_NEW_KIND
        room = writer.room * (_SHARE_OF_REPEAT if is_repeat else share)
        is_wanted = known.with_values < _MOST_WITH_VALUES * (1 / 2 if is_repeat else allowance)
        has_values = is_wanted and call.size <= room
        if is_repeat and not has_values:
            return None
        if kind in known.kinds and writer.room < writer.limit * _RESERVE:
            writer.leave_out(call.function, _FULL)
            return None
        states = random_states(call.blocks)
        if has_values:
            with unobserved():
                capture.copy_memory()

        def finish(result: object) -> None:
            whole, after = capture.with_result(result), random_states(call.blocks)
            drawn = {device: state for device, state in states.items() if after[device] != state}
            line = None
            if has_values and whole.size <= room:
                whole_with_values = replace(capture.with_writes(whole), random=drawn)
                line = writer.add(whole_with_values, capture.memory)
            if line:
                known.with_values += 1
                known.kinds.add(kind)
            elif not is_repeat:
                line = writer.add(replace(whole, random=dict.fromkeys(drawn, b"")), None)
                writer.leave_out(call.function, why if line else _FULL)
            if line and not is_repeat:
                writer.counts[known.lines.setdefault(shape, line)] += 1

        return finish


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
