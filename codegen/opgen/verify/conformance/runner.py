"""Runs the checks of several ops at once, each op in a worker."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch

from opgen.verify.conformance.checks import Checker, index_hints
from opgen.verify.conformance.outcome import Outcome, Status
from opgen.verify.sampling.selection import Selection, Unit
from opgen.verify.sampling.subject import Subject
from opgen.verify.sampling.worker import WorkerLost, Workers, stop_workers

Row = dict[str, Outcome]  # by check


def _run_checks(selection: Selection, checks: list[str], subject: Subject) -> Iterator[Outcome]:
    # Two, so that a race still shows. More would only crowd the other workers.
    torch.set_num_threads(min(torch.get_num_threads(), 2))
    return map(Checker(subject, selection).run, checks)


@dataclass(frozen=True)
class Runner:
    workers: Workers
    selection: Selection
    checks: list[str]

    def rows(self, units: list[Unit], jobs: int) -> Iterator[tuple[Unit, Row]]:
        pool = ThreadPoolExecutor(jobs)
        try:
            yield from zip(units, pool.map(self._row, units), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_workers()

    def _row(self, unit: Unit) -> Row:
        row: Row = {}
        while len(row) < len(self.checks):
            self._run_worker(unit, self.checks[len(row) :], row)
            if (runs := row.get("runs")) and runs.status is Status.FAILED:
                skipped = Outcome(Status.SKIPPED, "`runs` failed")
                return {check: runs if check == "runs" else skipped for check in self.checks}
        return row

    def _run_worker(self, unit: Unit, checks: list[str], row: Row) -> None:
        """Fill in the row until a call goes wrong, after which the process can't be trusted."""
        task = partial(_run_checks, self.selection, checks)
        with closing(self.workers.answers(unit, task)) as answers:
            for check in checks:
                try:
                    row[check] = next(answers)
                except WorkerLost as lost:
                    flags = (*self.selection.flags, "--timeout", f"{self.workers.timeout:g}")
                    message = "; ".join([str(lost), *index_hints(unit.op)])
                    row[check] = Outcome(Status.FAILED, message, (), flags, lost.arguments)
                    return
                if row[check].status is Status.FAILED:
                    return
