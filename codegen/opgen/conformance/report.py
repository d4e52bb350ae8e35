"""Prints a table of ops by checks as its rows arrive, then what was skipped and what failed."""

from __future__ import annotations

import os
import shlex
from collections import Counter, defaultdict
from pathlib import Path

from opgen.analysis.project import load_project
from opgen.conformance.outcome import Outcome, Selection, Status
from opgen.conformance.runner import Runner, selected

_LONGEST_MESSAGE = 400


def run_and_report(spec: Path, selection: Selection, jobs: int | None, timeout: float) -> bool:
    """Whether nothing failed."""
    ops, checks = selected(load_project(spec), selection)
    widths = [max(map(len, ["op", *ops])), *(max(len(check), 4) for check in checks)]

    def print_row(*cells: str) -> None:
        print("  ".join(map(str.ljust, cells, widths)).rstrip(), flush=True)

    counts: Counter[Status] = Counter()
    skipped: dict[str, dict[str, None]] = defaultdict(dict)
    failures, notes = [], set()
    jobs = jobs or min(len(os.sched_getaffinity(0)), 4)
    for op, row in Runner(spec, selection, timeout).rows(ops, checks, jobs):
        if not counts:
            print_row("op", *checks)
        print_row(op, *(outcome.status.value for outcome in row.values()))
        for check, outcome in row.items():
            counts[outcome.status] += 1
            if outcome.status is Status.SKIPPED:
                skipped[outcome.message][op] = None
            elif outcome.status is Status.FAILED:
                failures.append(failure_line(spec, op, check, outcome, selection.seed))
            elif outcome.message:
                notes.add(f"{check}: {outcome.message}")

    print()
    for reason, names in skipped.items():
        print(f"skipped ({reason}): {', '.join(names)}")
    for line in (*sorted(notes), *failures):
        print(line)
    print(
        f"{counts[Status.PASSED]} passed, {counts[Status.FAILED]} failed,"
        f" {counts[Status.SKIPPED]} skipped, {counts[Status.NOT_APPLICABLE]} n/a"
    )
    return not failures


def failure_line(spec: Path, op: str, check: str, outcome: Outcome, seed: int) -> str:
    command = ["opgen", "test", str(spec), "--op", op, "--check", check, "--seed", str(seed)]
    command += ["--device", outcome.device] if outcome.device else []
    command += ["--dtype", outcome.dtype] if outcome.dtype else []
    return (
        f"FAIL {op} {check}: {outcome.message[:_LONGEST_MESSAGE]} [repeat: {shlex.join(command)}]"
    )
