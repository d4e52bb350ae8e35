"""Evaluates the YAML's expressions, and works out what would meet a condition that failed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any

import torch

from opgen.emit.python.expressions import Expressions
from opgen.model import expr as e
from opgen.runtime.python import expressions as helpers
from opgen.runtime.python.values import equal

_STEPS = {"==": 0, ">=": 0, "<=": 0, ">": 1, "<": -1}


@cache
def _compiled(code: str) -> CodeType:
    return compile(code, "ops.yaml", "eval")


def evaluate(expr: e.Expr, call: Any) -> Any:
    """By the same code that a generated rule would run."""
    names = {**vars(helpers), "call": call, "torch": torch, "equal": equal}
    return eval(_compiled(Expressions().code(expr)), names)


def repairs(condition: e.Expr, call: Any) -> list[tuple[str, int, bool]]:
    """Each is a name, a better value for it, and whether that is only a rounding of its own."""
    with contextlib.suppress(RuntimeError, ArithmeticError, IndexError):
        failed = next(part for part in e.conjuncts(condition) if not evaluate(part, call))
        return list(_repairs(failed, call))
    return []


def _repairs(part: e.Expr, call: Any) -> Iterator[tuple[str, int, bool]]:
    if not isinstance(part, e.Binary) or part.operator not in _STEPS:
        return
    match part:
        case e.Binary(
            operator="==", left=e.Binary(operator="%") as remainder, right=e.Constant(value=0)
        ):
            if name := _integer_name(remainder.left):
                value, factor = call[name], abs(evaluate(remainder.right, call))
                # Away from the nearest power of two, so that both sides of an edge are still met.
                is_below = value > factor and (value + 1) & value == 0
                yield name, (value // factor + (not is_below)) * factor, True
            return
    for side, other, sign in ((part.left, part.right, 1), (part.right, part.left, -1)):
        if (name := _integer_name(side)) and other.kind is e.Kind.INT:
            yield name, evaluate(other, call) + sign * _STEPS[part.operator], False


def _integer_name(expr: e.Expr) -> str:
    is_name = isinstance(expr, e.Variable | e.ValueRef) and expr.kind is e.Kind.INT
    return expr.name if is_name else ""  # type: ignore[attr-defined]
