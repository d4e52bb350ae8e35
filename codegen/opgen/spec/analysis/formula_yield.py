"""Checks that a formula gives a tensor, or a list of them, for each name that it is for."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.model import expr as e
from opgen.model.expr import Expr, Kind, kind_of
from opgen.model.schema import Value
from opgen.spec.diagnostics import Mistake
from opgen.spec.syntax.document import Text


def check_yield(expr: Expr, targets: Sequence[Value], text: Text) -> None:
    for outcome in e.outcomes(expr):
        if isinstance(outcome, e.TorchCall):
            continue  # how many it returns is known when it runs
        kinds = _kinds(outcome, len(targets))
        if len(kinds) != len(targets) and kinds[0] in (Kind.TENSOR, Kind.LIST, None):
            count = f"{len(kinds)} tensor{'s' if len(kinds) > 1 else ''}"
            gives = "one list" if kinds == [Kind.LIST] else count
            message = f"the formula gives {gives} for {', '.join(t.name for t in targets)}"
            hint = "name one for each, as in `a, b: f(grad)`, or take one with `f(grad)[0]`"
            raise Mistake(text.position, message, hint)
        for kind, target in zip(kinds, targets, strict=False):
            _check_kind(kind, target, text)
        if isinstance(outcome, e.Comprehension) and outcome.element.kind is not Kind.TENSOR:
            message = f"each item is {outcome.element.kind.value}, not a tensor"
            raise Mistake(text.position, message, "for a zero, write `torch.zeros_like(x)`")


def _kinds(expr: Expr, count: int) -> list[Kind | None]:
    """The kind of each value that a formula gives, or None where only running it would tell."""
    if isinstance(expr, e.OpCall):
        return list(map(kind_of, expr.callee.returns))
    if isinstance(expr, e.Sequence) and expr.kind is Kind.LIST and count > 1:
        unknown = (e.TorchCall, e.Constant)
        return [None if isinstance(item, unknown) else item.kind for item in expr.items]
    return [expr.kind]


def _check_kind(kind: Kind | None, target: Value, text: Text) -> None:
    if kind is None or kind is kind_of(target):
        return
    if target.is_list:
        message = f"'{target.name}' is a list, but the formula gives {kind.value}"
        hint = "give an item for each: `[g * w for g in grad]`, or an op that returns a list"
        raise Mistake(text.position, message, hint)
    message = f"the formula gives {kind.value}, not a tensor"
    raise Mistake(text.position, message, "for a zero, write `torch.zeros_like(x)`")
