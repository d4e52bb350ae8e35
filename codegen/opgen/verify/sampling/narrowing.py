"""An op as one kernel of its list sees it, so that inputs are drawn to fit that kernel."""

from __future__ import annotations

from dataclasses import replace

from opgen.model import expr as e
from opgen.model.project import Kernel, Op
from opgen.model.rules import Condition


def narrowed(op: Op, kernel: Kernel, capability: int) -> Op:
    """The kernel's conditions become the op's, and the other kernels of its key are gone."""
    conditions = tuple(
        replace(one, expr=_on_this_gpu(one.expr, capability)) for one in kernel.conditions
    )
    assert kernel.listing is not None
    own = replace(kernel, listing=replace(kernel.listing, conditions=conditions))
    tests = [one.expr for one in conditions]
    dtypes = {test.variable.name: test.dtypes for test in tests if isinstance(test, e.DtypeAmong)}
    others: list[Condition] = [one for one in conditions if not isinstance(one.expr, e.DtypeAmong)]
    return replace(
        op,
        kernels=(own, *(other for other in op.kernels if other.key != kernel.key)),
        rules=replace(
            op.rules, dtypes={**op.rules.dtypes, **dtypes}, require=(*op.rules.require, *others)
        ),
    )


def _on_this_gpu(expr: e.Expr, capability: int) -> e.Expr:
    if isinstance(expr, e.Capability):
        return e.Constant(e.Kind.INT, capability)
    return expr.map_children(lambda child: _on_this_gpu(child, capability))
