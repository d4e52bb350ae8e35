"""The checks of `opgen test`, for a project's own pytest suite.

@pytest.mark.parametrize("case", opgen.testing.cases("ops.yaml"), ids=str)
def test_op(case):
    case.run()
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from unittest import SkipTest

from opgen.analysis.project import load_project
from opgen.conformance.checks import run_check
from opgen.conformance.outcome import Selection, Status
from opgen.conformance.report import failure_line
from opgen.conformance.runner import load_subject, selected
from opgen.model.project import Project

__all__ = ["Case", "cases"]


@dataclass(frozen=True)
class Case:
    """One check of one op, on every device and dtype."""

    op: str
    check: str
    _spec: Path = field(repr=False)
    _project: Project = field(repr=False)
    _seed: int = field(repr=False)

    def __str__(self) -> str:
        return f"{self.op}-{self.check}"

    def run(self) -> None:
        """Raise AssertionError if the check fails, and SkipTest unless it passes."""
        subject = load_subject(self._spec, self._project, self.op)
        outcome = run_check(subject, self.check, Selection(seed=self._seed))
        if outcome.status is Status.FAILED:
            raise AssertionError(failure_line(self._spec, self.op, self.check, outcome, self._seed))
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
    op_names, check_names = selected(project, Selection(tuple(ops), tuple(checks)))
    return [Case(op, check, path, project, seed) for op in op_names for check in check_names]
