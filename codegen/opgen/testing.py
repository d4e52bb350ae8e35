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

from opgen.spec.analysis.project import load_project
from opgen.verify.conformance.checker import Checker
from opgen.verify.conformance.checks import check_names
from opgen.verify.conformance.findings import failure_report, why_not_passed
from opgen.verify.conformance.outcome import NONE_PASSED, Status
from opgen.verify.conformance.runner import Result
from opgen.verify.sampling.recorded import selected_units
from opgen.verify.sampling.selection import Selection, Unit
from opgen.verify.sampling.worker import load_subject

__all__ = ["Case", "cases"]


@dataclass(frozen=True)
class Case:
    """One check of one op, or of one kernel of its lists, on every device and dtype."""

    op: str
    kernel: str
    check: str
    _unit: Unit = field(repr=False, compare=False)
    _spec: Path = field(repr=False)
    _checker: Callable[[str, str], Checker] = field(repr=False, compare=False)
    _selection: Selection = field(repr=False)
    # Shared by the cases of one list: those that have not been skipped. A case that passed stays.
    _unskipped: set[str] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self._unit}-{self.check}"

    def run(self) -> None:
        """Raise AssertionError if the check fails, and SkipTest unless it passes.

        If every other case of its list was skipped, it fails in place of skipping.
        """
        outcome = self._checker(self.op, self.kernel).run(self.check)
        if outcome.status is Status.PASSED:
            return
        if outcome.status is Status.FAILED:
            report = failure_report(
                self._spec, self._selection, Result(self._unit, self.check, outcome)
            )
            raise AssertionError(report)
        self._unskipped.discard(str(self))
        if not self._unskipped:
            raise AssertionError(f"{NONE_PASSED}. The last was {self}: {why_not_passed(outcome)}")
        raise SkipTest(why_not_passed(outcome))


def cases(
    spec: str | os.PathLike[str] = "ops.yaml",
    *,
    ops: Iterable[str] = (),
    kernels: Iterable[str] = (),
    checks: Iterable[str] = (),
    seed: int = 0,
    quick: bool = False,
    memory: float | None = None,
    calls: str | os.PathLike[str] | None = None,
) -> list[Case]:
    """Every check of every op, or of those named. They run in this process."""
    path = Path(spec).absolute()
    project = load_project(path)
    recording = None if calls is None else Path(calls).absolute()
    selection = Selection(
        tuple(ops),
        kernels=tuple(kernels),
        seed=seed,
        is_quick=quick,
        memory=memory,
        calls=recording,
    )
    units, _ = selected_units(project, selection)
    names = check_names(tuple(checks), has_calls=calls is not None)
    recorded = {unit.op.schema.full_name: unit.calls for unit in units}

    @lru_cache(maxsize=1)  # so that one op's checks share their samples
    def checker(op: str, kernel: str) -> Checker:
        return Checker(load_subject(path, project, op, kernel), selection, calls=recorded[op])

    unskipped: set[str] = set()
    found = [
        Case(
            unit.op.schema.full_name, unit.kernel, check, unit, path, checker, selection, unskipped
        )
        for unit in units
        for check in names
    ]
    unskipped.update(map(str, found))
    return found
