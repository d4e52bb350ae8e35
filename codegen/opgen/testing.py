"""The checks of `opgen test`, for a project's own pytest suite.

@pytest.mark.parametrize("case", opgen.testing.cases("ops.yaml"), ids=str)
def test_op(case):
    case.run()
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from unittest import SkipTest

from opgen.analysis.project import load_project
from opgen.conformance.checks import CHECKS, Checker
from opgen.conformance.outcome import Status
from opgen.conformance.report import failure_report
from opgen.sampling.selection import Selection, known_names
from opgen.sampling.worker import load_subject

__all__ = ["Case", "cases"]


@dataclass(frozen=True)
class Case:
    """One check of one op, on every device and dtype."""

    op: str
    check: str
    _spec: Path = field(repr=False)
    _checker: Callable[[str], Checker] = field(repr=False, compare=False)
    _seed: int = field(repr=False)

    def __str__(self) -> str:
        return f"{self.op}-{self.check}"

    def run(self) -> None:
        """Raise AssertionError if the check fails, and SkipTest unless it passes."""
        outcome = self._checker(self.op).run(self.check)
        if outcome.status is Status.FAILED:
            report = failure_report(self._spec, self.op, self.check, outcome, self._seed)
            raise AssertionError(report)
        if outcome.status is Status.WAIVED:
            raise SkipTest(f"waived: {outcome.message}")
        if outcome.status is not Status.PASSED:
            raise SkipTest(outcome.message or "n/a: ops.yaml doesn't claim this")


def cases(
    spec: str | os.PathLike[str] = "ops.yaml",
    *,
    ops: Iterable[str] = (),
    checks: Iterable[str] = (),
    seed: int = 0,
) -> list[Case]:
    """Every check of every op, or of those named. They run in this process."""
    path = Path(spec).absolute()
    project = load_project(path)
    op_names = [op.schema.full_name for op in Selection(tuple(ops)).ops_of(project)]
    check_names = known_names("check", tuple(checks), CHECKS)

    @lru_cache(maxsize=1)  # so that one op's checks share their samples
    def checker(op: str) -> Checker:
        return Checker(load_subject(path, project, op), Selection(seed=seed))

    return [Case(op, check, path, checker, seed) for op in op_names for check in check_names]
