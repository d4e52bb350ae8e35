"""What each kernel would take for all the recorded calls that it was timed on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from opgen.verify.bench.measure import Row
from opgen.verify.bench.timing import duration, speed_up
from opgen.verify.sampling.recorded import of_dtypes
from opgen.verify.sampling.selection import Selection, Unit, label_of
from opgen.verify.table import markdown_columns


@dataclass(frozen=True)
class Total:
    op: str
    kernel: str
    direction: str
    calls: int  # that the timed shapes stand for
    recorded: int
    seconds: dict[str, float]  # by each rival that was timed on all of them


def weighted_totals(rows: list[Row], units: list[Unit], selection: Selection) -> list[Total]:
    recorded = {str(u): sum(one.count for one in of_dtypes(u.calls, selection)) for u in units}
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in (row for row in rows if row.calls and row.seconds):
        groups[row.op, row.kernel, row.direction].append(row)
    totals = []
    for key, timed in groups.items():
        rivals = (name for name in timed[0].seconds if all(name in row.seconds for row in timed))
        seconds = {name: sum(row.calls * row.seconds[name] for row in timed) for name in rivals}
        totals.append(
            Total(*key, sum(row.calls for row in timed), recorded[timed[0].label], seconds)
        )
    return totals


_COLUMNS: dict[str, Callable[[Total], str]] = {
    "weighted": lambda total: f"`{label_of(total.op, total.kernel)}`",
    "pass": lambda total: total.direction,
    "calls": lambda total: f"{total.calls:,} of {total.recorded:,}",
    "mean time": lambda total: duration(total.seconds["op"] / total.calls),
    "total time": lambda total: duration(total.seconds["op"]),
    "speed-up": lambda total: speed_up("reference", total.seconds),
    "over compiled": lambda total: speed_up("compiled", total.seconds),
}


def totals_table(totals: list[Total]) -> str:
    return markdown_columns([[title, *map(cell, totals)] for title, cell in _COLUMNS.items()])
