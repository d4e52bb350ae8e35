"""What `opgen.watch` has seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from opgen.recording.call import counted
from opgen.verify.mismatch import Mismatch
from opgen.verify.table import format_table

_MOST_KEYS = 100  # of an op's shapes, and of its reasons
_SHAPES_SHOWN = 3
_OTHERS = "others"


@dataclass
class OpReport:
    remarks: tuple[str, ...] = ()
    calls: int = 0
    checked: int = 0
    gradients: int = 0  # that were checked
    mismatches: int = 0
    # Of the calls that agree, as a share of what rounding allows.
    worst: float = 0.0
    worst_gradient: float = 0.0
    shapes: Counter[str] = field(default_factory=Counter)  # of the checked calls
    unchecked: Counter[str] = field(default_factory=Counter)  # by reason
    unchecked_gradients: Counter[str] = field(default_factory=Counter)


def count(counter: Counter[str], key: str) -> None:
    counter[key if key in counter or len(counter) < _MOST_KEYS else _OTHERS] += 1


@dataclass
class Report:
    ops: dict[str, OpReport] = field(default_factory=dict)
    mismatches: list[Mismatch] = field(default_factory=list)  # the first few of each op

    def __str__(self) -> str:
        rows = [["op", "calls", "checked", "worst", "gradients", "worst", "mismatches", "shapes"]]
        for name, op in self.ops.items():
            if op.calls:
                values = (
                    op.checked,
                    f"{op.worst:.0%}" if op.worst or op.checked > op.mismatches else "",
                )
                gradients = (op.gradients, f"{op.worst_gradient:.0%}" if op.gradients else "")
                shapes = f"{len(op.shapes)}{'+' * (_OTHERS in op.shapes)}"
                rows.append(
                    [*map(str, (name, op.calls, *values, *gradients, op.mismatches, shapes))]
                )
        table = format_table(rows) if rows[1:] else ""
        return "\n\n".join(
            filter(None, [table, "\n".join(self._lines()), *map(str, self.mismatches)])
        )

    def _lines(self) -> Iterator[str]:
        for name, op in self.ops.items():
            for shape, calls in op.shapes.most_common(_SHAPES_SHOWN):
                yield f"{calls} x {name}({shape})"
        for name, op in self.ops.items():
            for what, reasons in (("call", op.unchecked), ("gradient", op.unchecked_gradients)):
                for reason, number in reasons.items():
                    yield f"not checked: {counted(number, what)} of {name}: {reason}"
            yield from (f"not checked: {name}: {remark}" for remark in op.remarks)
        if idle := [name for name, op in self.ops.items() if not op.calls and not op.remarks]:
            yield f"not called: {', '.join(idle)}"
