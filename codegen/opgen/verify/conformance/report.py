"""Prints a table of ops by checks as its rows arrive, then what was left out and what failed."""

from __future__ import annotations

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from opgen.build.programs import core_count
from opgen.spec.analysis.project import load_project
from opgen.verify.conformance.checks import CHECKS
from opgen.verify.conformance.outcome import NONE_PASSED, Outcome, Status
from opgen.verify.conformance.runner import Runner
from opgen.verify.sampling.selection import Selection, Unit, known_names
from opgen.verify.sampling.worker import Workers
from opgen.verify.table import format_row


def run_and_report(
    spec: Path, selection: Selection, checks: Sequence[str], jobs: int | None, timeout: float
) -> bool:
    """Whether a check passed, and none failed."""
    units, checks = selection.units_of(load_project(spec)), known_names("check", checks, CHECKS)
    waived = {check for unit in units for check in unit.op.testing.waived}
    widths = [max(len(name) for name in ("op", *map(str, units)))]
    widths += [max(len(check), len("waived" if check in waived else "FAIL")) for check in checks]

    counts: Counter[Status] = Counter()
    remarks: dict[str, dict[str, None]] = defaultdict(dict)  # the ops that each is about
    failures = []
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or idle threads would hold up the others
    runner = Runner(Workers(spec, selection.abi, timeout), selection, checks)
    for unit, row in runner.rows(units, jobs or min(core_count(), 4)):
        name = str(unit)
        if not counts:
            print(format_row(["op", *checks], widths))
        print(format_row([name, *(one.status.value for one in row.values())], widths), flush=True)
        for check, outcome in row.items():
            counts[outcome.status] += 1
            if outcome.status is Status.FAILED:
                failures.append(failure_report(spec, unit, check, outcome, selection.seed))
            elif outcome.message:
                kind = f"waived {check}" if outcome.status is Status.WAIVED else "skipped"
                remarks[f"{kind} ({outcome.message})"][name] = None
            for note in outcome.notes:
                remarks[f"note ({note})"][name] = None

    print()
    for remark, names in sorted(remarks.items()):
        print(f"{remark}: {', '.join(names)}")
    for failure in failures:
        print(failure)
    if not failures and not counts[Status.PASSED]:
        print(f"FAIL: {NONE_PASSED}")
    totals = (
        f"{counts[Status.PASSED]} passed, {counts[Status.FAILED]} failed,"
        f" {counts[Status.SKIPPED]} skipped, {counts[Status.NOT_APPLICABLE]} n/a"
    )
    if counts[Status.WAIVED]:
        totals += f", {counts[Status.WAIVED]} waived"
    print(totals)
    return counts[Status.PASSED] > 0 and not failures


def failure_report(spec: Path, unit: Unit, check: str, outcome: Outcome, seed: int) -> str:
    command = ["opgen", "test", str(spec), "--op", unit.op.schema.full_name]
    command += ["--kernel", unit.kernel] if unit.kernel else []
    command += ["--check", check, "--seed", str(seed), *outcome.flags]
    lines = [f"FAIL {unit} {check}: {outcome.message}"]
    if outcome.arguments:
        lines.append(f"  arguments: {outcome.arguments}")
    return "\n".join([*lines, f"  repeat: {shlex.join(command)}"])
