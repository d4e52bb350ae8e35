"""Prints the formulas that can run in C++, and says why each other one can't."""

from __future__ import annotations

from dataclasses import dataclass, field

from opgen.emit.cpp.formulas import Formulas
from opgen.lowering.fast_path import NeedsPython, check_can_be_fast, integer_limit, why_no_fast_path
from opgen.model.derivatives import Formula
from opgen.model.project import Op, Project


@dataclass(frozen=True)
class FastFormula:
    formula: Formula
    lines: list[str]
    integer_limit: int  # if not 0, a call with a size or an integer this large goes to Python


@dataclass(frozen=True)
class FastPath:
    formulas: list[FastFormula] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # why, for each formula that Python runs


def choose_fast_path(project: Project, op: Op) -> FastPath | None:
    if why_no_fast_path(project, op):
        return None
    chosen = FastPath()
    for formula in op.autograd.derivatives:
        try:
            if formula.expr:
                chosen.formulas.append(_translate(project, op, formula))
        except NeedsPython as why:
            chosen.left_out.append(f"the formula for {', '.join(formula.targets)} {why}")
    return chosen


def _translate(project: Project, op: Op, formula: Formula) -> FastFormula:
    check_can_be_fast(op, formula)
    return FastFormula(formula, Formulas(project, op).body(formula), integer_limit(op, formula))
