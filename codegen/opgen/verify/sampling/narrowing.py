"""An op as one kernel of its list sees it, so that inputs are drawn to fit that kernel."""

from __future__ import annotations

from dataclasses import replace

import torch

from opgen.model import expr as e
from opgen.model.kernels import Kernel
from opgen.model.project import Op
from opgen.spec.analysis.dtypes import dtype_sources
from opgen.verify.sampling.evaluation import evaluate

_Dtypes = dict[str, tuple[str, ...]]  # by variable
_OF_LAYOUT = ("strides", "is_contiguous")
_USUAL_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int8")


def narrowed(op: Op, kernel: Kernel, capability: int) -> Op:
    """The kernel's conditions become the op's, and the other kernels of its key are gone.

    Those on a layout don't, since `require` sees a tensor before it is laid out.
    """
    conditions = tuple(
        replace(one, expr=_on_this_gpu(one.expr, capability)) for one in kernel.conditions
    )
    assert kernel.listing is not None
    own = replace(kernel, listing=replace(kernel.listing, conditions=conditions))
    dtypes, required = dict(op.rules.dtypes), list(op.rules.require)
    for condition in conditions:
        for part in e.conjuncts(condition.expr):
            if found := _dtypes_that_meet(part, op, dtypes):
                dtypes |= found
            elif not layouts_read_by(part):
                required.append(replace(condition, expr=part))
    return replace(
        op,
        kernels=(own, *(other for other in op.kernels if other.key != kernel.key)),
        rules=replace(op.rules, dtypes=dtypes, require=tuple(required)),
    )


def layouts_read_by(expr: e.Expr) -> set[str]:
    """The tensors whose strides it looks at."""
    read = (n for n in expr.walk() if isinstance(n, e.Property) and n.name in _OF_LAYOUT)
    return {one.name for node in read for one in e.mentions(node.tensor)}


def _dtypes_that_meet(test: e.Expr, op: Op, dtypes: _Dtypes) -> _Dtypes:
    """If the test reads one dtype variable and nothing else, the dtypes that pass it."""
    if isinstance(test, e.DtypeAmong):
        return {test.variable.name: test.dtypes}
    test = _in_variables(test, op)
    match e.mentions(test):
        case [e.Variable(kind=e.Kind.DTYPE, name=name)]:
            tried = dtypes.get(name, _USUAL_DTYPES)
            met = [one for one in tried if evaluate(test, op, None, {name: getattr(torch, one)})]
            return {name: tuple(met)} if met else {}
    return {}


def _in_variables(expr: e.Expr, op: Op) -> e.Expr:
    """With `T` in place of `x.dtype`."""
    match expr:
        case e.Property(name="dtype", tensor=e.ValueRef(name=name)):
            first, *others = dtype_sources(name, op.rules) or [expr]
            return expr if others else first
    return expr.map_children(lambda child: _in_variables(child, op))


def _on_this_gpu(expr: e.Expr, capability: int) -> e.Expr:
    if isinstance(expr, e.Capability):
        return e.Constant(e.Kind.INT, capability)
    return expr.map_children(lambda child: _on_this_gpu(child, capability))
