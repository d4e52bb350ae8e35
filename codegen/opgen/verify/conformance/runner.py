"""Runs the checks of several ops at once, each op in a worker."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import torch

from opgen.recording.reader import Recorded
from opgen.verify.conformance.checker import Checker, index_hints
from opgen.verify.conformance.checks import CHECKS
from opgen.verify.conformance.outcome import Outcome, Status
from opgen.verify.conformance.scripts import script_for
from opgen.verify.sampling.selection import Selection, Unit
from opgen.verify.sampling.subject import Subject
from opgen.verify.sampling.worker import WorkerLost, Workers, stop_workers


class Result(NamedTuple):
    unit: Unit
    check: str
    outcome: Outcome


def _run_checks(
    selection: Selection,
    checks: list[str],
    saves: bool,
    calls: Sequence[Recorded],
    subject: Subject,
) -> Iterator[Outcome]:
    # Two, so that a race still shows. More would only crowd the other workers.
    torch.set_num_threads(min(torch.get_num_threads(), 2))
    return map(Checker(subject, selection, saves, calls).run, checks)


def _announce_scripts(
    selection: Selection, checks: list[str], subject: Subject
) -> Iterator[Outcome]:
    """Announce each call as a script, in place of its arguments."""
    checker, log = Checker(subject, selection), subject.log
    announce, log.on_sample = log.on_sample, lambda _: None
    log.on_trial = lambda trial: announce(script_for(checker.running, trial, None))
    return map(checker.run, checks)


@dataclass(frozen=True)
class Runner:
    workers: Workers
    selection: Selection
    checks: list[str]
    saves: bool = False
    _has_ended: threading.Event = field(default_factory=threading.Event)

    def results(self, units: list[Unit], jobs: int) -> Generator[Result, None, None]:
        """Each as soon as it is known. Closing this stops the workers."""
        found: SimpleQueue[Result | BaseException] = SimpleQueue()

        def run(unit: Unit) -> None:
            try:
                for result in self._of_unit(unit):
                    found.put(result)
            except BaseException as error:
                found.put(error)

        pool = ThreadPoolExecutor(jobs)
        try:
            for unit in units:
                pool.submit(run, unit)
            for _ in range(len(units) * len(self.checks)):
                if isinstance(result := found.get(), BaseException):
                    raise result
                yield result
        finally:
            self._has_ended.set()
            pool.shutdown(wait=False, cancel_futures=True)
            stop_workers()

    def _of_unit(self, unit: Unit) -> Iterator[Result]:
        left = list(self.checks)
        while left and not self._has_ended.is_set():
            for result in self._until_a_failure(unit, list(left)):
                left.remove(result.check)
                yield result
            for check, reason in _ruled_out(result, left).items():
                left.remove(check)
                yield Result(unit, check, Outcome(Status.SKIPPED, reason))

    def _until_a_failure(self, unit: Unit, checks: list[str]) -> Iterator[Result]:
        """After a call has gone wrong, the process can't be trusted."""
        task = partial(_run_checks, self.selection, checks, self.saves, unit.calls)
        with closing(self.workers.answers(unit, task)) as answers:
            for check in checks:
                try:
                    outcome = next(answers)
                except WorkerLost as lost:
                    flags = (*self.selection.flags, "--timeout", f"{self.workers.timeout:g}")
                    message = "; ".join([str(lost), *index_hints(unit.op)])
                    script = self._last_call(unit, check)
                    outcome = Outcome(Status.FAILED, message, (), flags, lost.arguments, script)
                yield Result(unit, check, outcome)
                is_capture_refused = check == "stream" and outcome.status is Status.LACKS
                if outcome.status is Status.FAILED or is_capture_refused:
                    return

    def _last_call(self, unit: Unit, check: str) -> str:
        """Lose a second worker, which tells more of each call than is worth telling at first."""
        can_be_saved = check in CHECKS and CHECKS[check].can_be_saved
        if not self.saves or not can_be_saved or self._has_ended.is_set():
            return ""
        try:
            list(self.workers.answers(unit, partial(_announce_scripts, self.selection, [check])))
        except WorkerLost as lost:
            return lost.arguments
        return ""


def _ruled_out(last: Result, checks: list[str]) -> dict[str, str]:
    """The checks that could only fail for the same cause, each with that reason."""
    if last.check == "runs" and last.outcome.status is Status.FAILED:
        return {check: "`runs` failed" for check in checks if check in CHECKS}
    if last.check == "repeat" and last.outcome.is_erratic:
        confused = (check for check in checks if check in CHECKS and CHECKS[check].compares_calls)
        return dict.fromkeys(confused, "`repeat` failed, and these checks compare two calls")
    return {}
