"""The parts of a backward formula that scale or choose each element of a gradient on its own.

Autograd's transpose of `where(c, grad / r, 0)` divides a zero by `r` where `c` is false, which
is NaN if that is why `c` is there. So `tangents: auto` must know of such parts.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr, Kind

_SCALING = ("add", "sub", "mul", "div", "neg", "clone", "contiguous", "to")
_CHOOSING = ("where", "masked_fill")


def is_elementwise(formula: Formula) -> bool:
    """Whether it is its own transpose."""

    def holds(expr: Expr) -> bool:
        if isinstance(expr, e.Grad):
            return expr.kind is Kind.TENSOR
        return _keeps_places(expr) and all(map(holds, filter(e.incoming, expr.children())))

    return formula.expr is not None and len(formula.targets) == 1 and holds(formula.expr)


def ready_to_transpose(formula: Formula) -> Formula:
    """The same values, but each choice is also made before the arithmetic that it guards."""
    if formula.expr is None or is_elementwise(formula):
        return formula
    return replace(formula, expr=_chosen_early(formula.expr, e.carriers_in(formula.expr)))


def _keeps_places(expr: Expr) -> bool:
    match expr:
        case e.Binary(kind=Kind.TENSOR):
            return expr.operator in ("+", "-", "*", "/")
        case e.Unary(kind=Kind.TENSOR):
            return expr.operator == "-"
        case e.TorchCall(owner="torch" | "method"):
            return expr.name in (*_SCALING, *_CHOOSING)
    return isinstance(expr, e.Choice) and expr.kind is Kind.TENSOR


def _chosen_early(expr: Expr, carriers: frozenset[str]) -> Expr:
    expr = expr.map_children(partial(_chosen_early, carriers=carriers))
    masked = partial(_masked, carriers=carriers)
    match expr:
        case e.TorchCall(owner="torch", name="where", arguments=[test, then, other], keywords=[]):
            arguments = test, masked(then, test, True), masked(other, test, False)
        case e.TorchCall(owner="method", name="where", arguments=[then, test, other], keywords=[]):
            arguments = masked(then, test, True), test, masked(other, test, False)
        case e.TorchCall(name="masked_fill", arguments=[other, test, value], keywords=[]):
            arguments = masked(other, test, False), test, value
        case _:
            return expr
    return replace(expr, arguments=arguments)


def _masked(branch: Expr, test: Expr, is_kept: bool, carriers: frozenset[str]) -> Expr:
    """`branch`, with zeros for the gradient wherever `test` is not `is_kept`."""

    def mask(expr: Expr) -> Expr:
        if not e.carries(expr, carriers) or expr.kind is not Kind.TENSOR:
            return expr
        if _keeps_places(expr):
            return expr.map_children(mask)
        sides = (expr, e.Constant(Kind.INT, 0))
        return e.TorchCall(
            Kind.TENSOR, "torch", "where", (test, *(sides if is_kept else sides[::-1]))
        )

    return branch.map_children(mask) if _keeps_places(branch) else branch
