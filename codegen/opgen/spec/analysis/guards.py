"""Finds where a formula's own derivative would be lost to a callee's `non_differentiable`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr
from opgen.model.project import Op
from opgen.spec.analysis.dtypes import can_be_floating
from opgen.spec.analysis.expressions import COMPARISONS


def with_guarded_calls(op: Op, ops: Mapping[str, Op]) -> Op:
    """Mark the calls in an op's formulas that lose a derivative. `ops` are by full name."""
    differentiable = {*op.autograd.inputs, *op.autograd.results}

    def varies(expr: Expr) -> bool:
        match expr:
            case e.Property() | e.Length() | e.TorchCall(name="detach"):
                return False
            case e.Binary() if expr.operator in COMPARISONS:
                return False
            case e.ValueRef():
                return expr.name in differentiable
            case e.Grad() | e.Tangent() | e.Opaque() | e.Local():
                return True
        return any(map(varies, expr.children()))

    def guard(expr: Expr, used: set[int] | None = None) -> Expr:
        """`used` has the places of the results that are taken from a call, unless all are."""
        match expr:
            case e.TorchCall(name="detach") | e.Property():
                return expr
            case e.Item(
                sequence=e.OpCall(kind=e.Kind.TUPLE) as call, index=e.Constant(value=int(i))
            ):
                return replace(expr, sequence=guard(call, {i % len(call.callee.returns)}))
            case e.OpCall():
                callee = ops[expr.callee.full_name]
                names = [name for name, given in e.arguments_by_name(expr).items() if varies(given)]
                returns = enumerate(expr.callee.returns if names else ())
                names += [result.name for i, result in returns if used is None or i in used]
                excluded = callee.autograd.non_differentiable
                lost = (n for n in names if n in excluded and can_be_floating(n, callee.rules))
                expr = replace(expr, guarded=tuple(lost))
        return expr.map_children(guard)

    def guarded(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        return tuple(replace(one, expr=one.expr and guard(one.expr)) for one in formulas)

    autograd = op.autograd
    autograd = replace(
        autograd, derivatives=guarded(autograd.derivatives), tangents=guarded(autograd.tangents)
    )
    return replace(op, autograd=autograd)
