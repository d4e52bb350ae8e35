"""Shows progress on stderr, and then prints a Markdown table or JSON."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from opgen.spec.analysis.project import load_project
from opgen.verify.bench.arguments import given_to
from opgen.verify.bench.chart import Chart
from opgen.verify.bench.measure import Request, Row, measure
from opgen.verify.bench.recorded import measure_calls
from opgen.verify.bench.timing import duration, speed_up
from opgen.verify.bench.totals import Total, totals_table, weighted_totals
from opgen.verify.sampling.recorded import selected_units
from opgen.verify.sampling.selection import Unit, known_names
from opgen.verify.sampling.worker import WorkerLost, Workers
from opgen.verify.table import markdown_columns


def run_and_report(
    spec: Path, request: Request, timeout: float, as_json: bool, plot: Path | None
) -> bool:
    """Whether something was timed, and no op failed."""
    units, notes = selected_units(load_project(spec), request.selection)
    dims = dict.fromkeys(name for unit in units for name in unit.op.size_names)
    known_names("dim", list(request.sizes), dims)
    names = (one.name for unit in units for one in unit.op.schema.public.arguments)
    known_names("argument", list(request.arguments), dict.fromkeys(names))
    for unit in units:
        given_to(unit.op, request.arguments)  # raises now, and not in a worker
    chart = Chart(plot, request.sizes) if plot else None
    rows = list(_rows(units, Workers(spec, request.selection.abi, timeout), request))
    machine = _machine({row.device for row in rows}) + ", cold caches" * request.is_cold
    totals = weighted_totals(rows, units, request.selection)
    if as_json:
        report = {"machine": machine, "rows": list(map(asdict, rows))}
        weighted = {"weighted": list(map(asdict, totals)), "notes": notes}
        print(json.dumps(report | (weighted if request.selection.calls else {}), indent=2))
    else:
        print(_markdown(rows, totals, notes, machine))
    if chart:
        chart.save(rows, machine)
    return any(row.seconds for row in rows) and not any(row.has_failed for row in rows)


def _rows(units: list[Unit], workers: Workers, request: Request) -> Iterator[Row]:
    for index, unit in enumerate(units, 1):
        print(f"[{index}/{len(units)}] {unit}", file=sys.stderr, flush=True)
        of_calls = partial(measure_calls, request, unit.calls)
        task = of_calls if request.selection.calls else partial(measure, request)
        try:
            for row in workers.answers(unit, task):
                if row.seconds:
                    step = " ".join(
                        filter(None, [row.device, row.dtype, _sizes(row), row.direction])
                    )
                    print(f"  {step}: {duration(row.seconds['op'])}", file=sys.stderr, flush=True)
                yield row
        except WorkerLost as lost:
            yield Row(
                unit.op.schema.full_name,
                kernel=unit.kernel,
                arguments=lost.arguments,
                notes=(f"{lost}, at {lost.arguments}" if lost.arguments else str(lost),),
                has_failed=True,
            )


def _machine(devices: set[str]) -> str:
    parts = [
        f"torch {torch.__version__}",
        f"{torch.get_num_threads()} {platform.machine()} threads",
    ]
    if "cuda" in devices:
        parts.append(torch.cuda.get_device_name())
    return ", ".join(parts)


def _time(rival: str, row: Row) -> str:
    return duration(row.seconds[rival]) if rival in row.seconds else ""


def _speed_up(rival: str, row: Row) -> str:
    return speed_up(rival, row.seconds)


def _memory(rival: str, row: Row) -> str:
    if (size := row.peak_bytes.get(rival)) is None:
        return ""
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _sizes(row: Row) -> str:
    return ", ".join(f"{name}={size}" for name, size in row.sizes.items())


def _flop_rate(row: Row) -> str:
    if row.flops is None:
        return ""
    rate = row.flops / row.seconds["op"]
    return f"{rate / 1e12:.3g} T" if rate >= 0.9995e12 else f"{rate / 1e9:.3g} G"


_COLUMNS: list[tuple[str, Callable[[Row], str]]] = [
    ("op", lambda row: f"`{row.label}`"),
    ("device", lambda row: row.device),
    ("dtype", lambda row: row.dtype),
    ("sizes", _sizes),
    ("call", lambda row: f"`{row.arguments}`" if row.calls else ""),
    ("calls", lambda row: f"{row.calls:,}" if row.calls else ""),
    ("pass", lambda row: row.direction),
    ("time", partial(_time, "op")),
    ("reference", partial(_time, "reference")),
    ("speed-up", partial(_speed_up, "reference")),
    ("compiled", partial(_time, "compiled")),
    ("over compiled", partial(_speed_up, "compiled")),
    ("FLOP/s", _flop_rate),
    ("GB/s", lambda row: f"{row.bytes_moved / row.seconds['op'] / 1e9:,.2f}"),
    ("of a copy", lambda row: f"{row.seconds['copy'] / row.seconds['op']:.0%}"),
    ("peak memory", partial(_memory, "op")),
    ("reference's", partial(_memory, "reference")),
]


def _markdown(rows: list[Row], totals: list[Total], notes: list[str], machine: str) -> str:
    timed = [row for row in rows if row.seconds]
    is_sweep = len({_sizes(row) for row in timed if row.sizes}) > 1
    shown = [(title, cell) for title, cell in _COLUMNS if is_sweep or cell is not _sizes]
    columns = [[title, *map(cell, timed)] for title, cell in shown]
    table = markdown_columns(columns)
    # The shapes are stated once for each op and device, in its first dtype and sizes.
    calls: dict[tuple[str, str], str] = {}
    for row in (row for row in timed if not row.calls):
        calls.setdefault(
            (row.label, row.device), f"- `{row.label}({row.arguments})` on {row.device}"
        )
    lines = list(calls.values())
    for row in rows:
        heading = f"`{row.label}`" + (f" {row.direction}" if row.seconds else " was not timed")
        lines += [f"- {heading}: {note}" for note in row.notes]
    lines += (f"- {note}" for note in notes)
    parts = [table, totals_table(totals), "\n".join(dict.fromkeys(lines)), machine]
    return "\n\n".join(filter(None, parts))
