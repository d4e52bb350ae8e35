"""Whether some kernels take every call that another does, as far as their conditions show.

Conditions are compared by their parts, so the answer may be a wrong no, but never a wrong yes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.kernels import Kernel

_ANY_OTHER = object()  # a value that no list names
_BOUNDS = {"<": -1, "<=": 0, ">": 1, ">=": 0}  # what makes an integer bound inclusive


@dataclass(frozen=True)
class _Calls:
    """Those in which each subject has one of its values, and all the other parts hold."""

    values: dict[Expr, set[object]]
    others: set[Expr]


def take_all_calls(
    rivals: Sequence[Kernel], kernel: Kernel, dtypes: Mapping[str, Sequence[str]]
) -> bool:
    """`dtypes` are the op's."""
    own = _calls_of(kernel)
    if e.Constant(Kind.BOOL, False) in own.others or not all(own.values.values()):
        return True
    allowed: dict[Expr, set[object]] = {
        e.Variable(Kind.DTYPE, name): set(listed) for name, listed in dtypes.items()
    }
    wider = [one for one in map(_calls_of, rivals) if all(_follows(p, own) for p in one.others)]
    subjects = list(dict.fromkeys(subject for one in wider for subject in one.values))
    return _cover(wider, subjects, allowed | own.values)


def _calls_of(kernel: Kernel) -> _Calls:
    calls = _Calls({}, set())
    for part in (part for one in kernel.conditions for part in e.conjuncts(one.expr)):
        if listed := _as_list(part):
            subject, values = listed
            calls.values[subject] = values & calls.values.get(subject, values)
        elif part != e.Constant(Kind.BOOL, True):
            calls.others.add(part)
    return calls


def _as_list(part: Expr) -> tuple[Expr, set[object]] | None:
    """The subject and the values, if this says `subject in (...)`."""
    match part:
        case e.DtypeAmong():
            return part.variable, set(part.dtypes)
        case e.Binary(operator="==", right=e.Constant(value=value)):
            return part.left, {value}
        case e.Binary(operator="or"):
            left, right = _as_list(part.left), _as_list(part.right)
            if left and right and left[0] == right[0]:
                return left[0], left[1] | right[1]
        case e.ValueRef(kind=Kind.BOOL):
            return part, {True}
        case e.Unary(operator="not", operand=e.ValueRef() as flag):
            return flag, {False}
    return None


def _as_bound(part: Expr) -> tuple[Expr, int, int] | None:
    """The subject, a sign and a number, if this says `sign * subject <= number` of integers."""
    match part:
        case e.Binary(left=Expr(kind=Kind.INT), right=e.Constant(value=int(limit))):
            if part.operator in _BOUNDS:
                sign = 1 if "<" in part.operator else -1
                return part.left, sign, sign * (limit + _BOUNDS[part.operator])
    return None


def _follows(part: Expr, calls: _Calls) -> bool:
    if not (bound := _as_bound(part)):
        return part in calls.others
    subject, sign, most = bound
    if subject in calls.values:
        return all(isinstance(one, int) and sign * one <= most for one in calls.values[subject])
    known = filter(None, map(_as_bound, calls.others))
    return any(one[:2] == (subject, sign) and one[2] <= most for one in known)


def _cover(rivals: list[_Calls], subjects: list[Expr], values: dict[Expr, set[object]]) -> bool:
    """Whether each combination of the subjects' values is taken by one of the rivals."""
    if not rivals or not subjects:
        return bool(rivals)
    subject, *rest = subjects
    every: set[object] = {False, True} if subject.kind is Kind.BOOL else {_ANY_OTHER}
    takers = {
        tuple(value in one.values.get(subject, {value}) for one in rivals)
        for value in values.get(subject, every)
    }
    return all(_cover(list(compress(rivals, takes)), rest, values) for takes in takers)
