"""The parts of a backward formula that scale or choose each element of a gradient on its own.

Autograd's transpose of `where(c, grad / r, 0)` divides a zero by `r` where `c` is false, which
is NaN if that is why `c` is there. So `tangents: auto` must know of such parts.
"""

from __future__ import annotations

from dataclasses import replace

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr, Kind

_OPERATORS = {"mul": "*", "multiply": "*", "div": "/", "divide": "/", "true_divide": "/"}
_CHOOSING = ("where", "masked_fill")
_ELEMENTWISE = (*_OPERATORS, *_CHOOSING, "add", "sub", "neg", "clone", "contiguous")


def is_elementwise(formula: Formula) -> bool:
    """Whether a formula is its own transpose. A cast is not: it would round at the wrong end."""

    def holds(expr: Expr) -> bool:
        if isinstance(expr, e.Grad):
            return expr.kind is Kind.TENSOR
        return _keeps_places(expr) and all(map(holds, filter(e.incoming, expr.children())))

    return formula.expr is not None and len(formula.targets) == 1 and holds(formula.expr)


def _keeps_places(expr: Expr) -> bool:
    match expr:
        case e.Binary(kind=Kind.TENSOR):
            return expr.operator in ("+", "-", "*", "/")
        case e.Unary(kind=Kind.TENSOR):
            return expr.operator == "-"
        case e.TorchCall(owner="torch" | "method"):
            return expr.name in _ELEMENTWISE
    return isinstance(expr, e.Choice | e.Droppable) and expr.kind is Kind.TENSOR


def with_droppable_parts(formula: Formula) -> Formula:
    """Marks each product and quotient of a gradient from which a choice may drop elements."""
    if formula.expr is None:
        return formula
    carriers = e.carriers_in(formula.expr)

    def mark(expr: Expr, is_chosen: bool) -> Expr:
        is_choice = isinstance(expr, e.TorchCall) and expr.name in (
            *_CHOOSING,
            "threshold_backward",
        )
        expr = expr.map_children(lambda child: mark(child, is_chosen or is_choice))
        if is_chosen and (scaling := _as_scaling(expr)):
            operator, left, right = scaling
            if operator == "*" and e.carries(right, carriers):
                left, right = right, left
            if e.carries(left, carriers) and not e.carries(right, carriers):
                return e.Droppable(Kind.TENSOR, e.Binary(Kind.TENSOR, operator, left, right))
        return expr

    return replace(formula, expr=mark(formula.expr, False))


def _as_scaling(expr: Expr) -> tuple[str, Expr, Expr] | None:
    """The operator and the operands of a product or a quotient of two tensors."""
    match expr:
        case e.Binary(operator="*" | "/"):
            operator, left, right = expr.operator, expr.left, expr.right
        case e.TorchCall(arguments=[left, right], keywords=[]) if expr.name in _OPERATORS:
            operator = _OPERATORS[expr.name]
        case _:
            return None
    return (operator, left, right) if left.kind is right.kind is Kind.TENSOR else None
