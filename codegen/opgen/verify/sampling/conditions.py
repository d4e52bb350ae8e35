"""Works out what would meet a condition that failed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from opgen.model import expr as e
from opgen.verify.sampling.drawn_call import DrawnCall

_STEPS = {"==": 0, ">=": 0, "<=": 0, ">": 1, "<": -1}


def repairs(condition: e.Expr, call: DrawnCall) -> list[tuple[str, int, bool]]:
    """Each is a name, a better value for it, and whether that is only a rounding of its own."""
    with contextlib.suppress(RuntimeError, ArithmeticError, IndexError):
        failed = next(part for part in e.conjuncts(condition) if not call.evaluate(part))
        return list(_repairs(failed, call))
    return []


def _repairs(part: e.Expr, call: DrawnCall) -> Iterator[tuple[str, int, bool]]:
    if not isinstance(part, e.Binary) or part.operator not in _STEPS:
        return
    match part:
        case e.Binary(
            operator="==", left=e.Binary(operator="%") as remainder, right=e.Constant(value=0)
        ):
            if name := _integer_name(remainder.left):
                value, factor = call[name], abs(call.evaluate(remainder.right))
                # Away from the nearest power of two, so that both sides of an edge are still met.
                is_below = value > factor and (value + 1) & value == 0
                yield name, (value // factor + (not is_below)) * factor, True
            return
    for side, other, sign in ((part.left, part.right, 1), (part.right, part.left, -1)):
        if (name := _integer_name(side)) and other.kind is e.Kind.INT:
            yield name, call.evaluate(other) + sign * _STEPS[part.operator], False


def _integer_name(expr: e.Expr) -> str:
    is_name = isinstance(expr, e.Variable | e.ValueRef) and expr.kind is e.Kind.INT
    return expr.name if is_name else ""  # type: ignore[attr-defined]
