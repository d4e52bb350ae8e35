"""The derivatives that nobody wrote: transposes of formulas, and those of the reference.

Both depend on what the ops that a formula calls have, so they are worked out once all are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from opgen.model import expr as e
from opgen.model.derivatives import DerivedTangents, Formula
from opgen.model.expr import Kind
from opgen.model.formula_uses import uses
from opgen.model.project import Op
from opgen.spec.analysis.elementwise import is_elementwise, with_droppable_parts
from opgen.spec.analysis.guards import with_guarded_calls
from opgen.spec.diagnostics import Diagnostics

_Ops = Mapping[str, Op]  # by full name


def with_derived_derivatives(ops: list[Op], diagnostics: Diagnostics) -> list[Op]:
    written = _by_name(ops)
    ops = [with_guarded_calls(op, written) for op in ops]
    ops = [_with_transposes(op, written, diagnostics) if op.autograd.auto else op for op in ops]
    ops = [_with_reference_tangents(op) if "derivatives" in op.fallback else op for op in ops]
    whole = _whole_ops(_by_name(ops)) if any(op.fallback for op in ops) else {}
    ops = [_with_open_formulas(op, whole) if "derivatives" in op.fallback else op for op in ops]
    by_name = _by_name(ops)
    return [_with_adjoints(op, by_name) for op in ops]


def _by_name(ops: list[Op]) -> _Ops:
    return {op.schema.full_name: op for op in ops}


def _with_tangents(op: Op, derived: list[DerivedTangents]) -> Op:
    autograd = op.autograd
    covered = {*autograd.covered_by_tangents, *(name for one in derived for name in one.inputs)}
    autograd = replace(
        autograd,
        derived_tangents=(*autograd.derived_tangents, *derived),
        covered_by_tangents=tuple(name for name in autograd.inputs if name in covered),
    )
    return replace(op, autograd=autograd)


def _with_transposes(op: Op, ops: _Ops, diagnostics: Diagnostics) -> Op:
    formulas = tuple(map(with_droppable_parts, op.autograd.derivatives))
    op = replace(op, autograd=replace(op.autograd, derivatives=formulas))
    derived = []
    for formula in (formula for formula in formulas if formula.expr):
        if not (obstacle := next(_obstacles(formula, ops), "")):
            results = op.autograd.results
            derived.append(
                DerivedTangents(formula.targets, results, formula, is_elementwise(formula))
            )
        elif "derivatives" not in op.fallback:
            message = f"`auto` can't transpose the formula for {', '.join(formula.targets)}"
            hint = "forward mode raises there until it has one, or `fallback` has `derivatives`"
            diagnostics.warn(formula.position, f"{message}: {obstacle}", hint)
    return _with_tangents(op, derived)


def _obstacles(formula: Formula, ops: _Ops) -> Iterator[str]:
    """Yield each reason that autograd would lose the gradient on its way through a formula."""
    assert formula.expr is not None
    carries = partial(e.carries, carriers=e.carriers_in(formula.expr))
    picked = {id(n.sequence): n.index for n in formula.expressions if isinstance(n, e.Item)}
    for node in formula.expressions:
        if isinstance(node, e.TorchCall) and node.name == "detach" and carries(node):
            yield "`detach` leaves its gradient without a derivative"
        elif isinstance(node, e.OpCall) and not (callee := ops[node.callee.full_name]).is_implicit:
            lacks = f"{node.callee.full_name} has no derivative"
            names = [name for name, given in e.arguments_by_name(node).items() if carries(given)]
            covered = callee.autograd.covered_by_derivatives
            yield from (f"{lacks} for {name}" for name in names if name not in covered)
            results = node.callee.returns if names else ()
            match picked.get(id(node)):
                case e.Constant(value=int(index)) if names and node.kind is Kind.TUPLE:
                    results = (results[index],)
            excluded = callee.autograd.non_differentiable
            yield from (f"{lacks} of {one.name}" for one in results if one.name in excluded)


def _with_reference_tangents(op: Op) -> Op:
    autograd = op.autograd
    refused = {
        n for f in (*autograd.derivatives, *autograd.tangents) if not f.expr for n in f.targets
    }
    written = {name for formula in autograd.tangents for name in formula.targets}
    results = [name for name in autograd.results if name not in refused]
    covered = autograd.covered_by_tangents
    inputs = [name for name in autograd.inputs if name in covered or name not in refused]
    with_formula = [name for name in results if autograd.auto or name in written]
    groups = [
        ([name for name in inputs if name not in covered], with_formula),
        (inputs, [name for name in results if name not in with_formula]),
    ]
    return _with_tangents(op, [DerivedTangents(tuple(a), tuple(b)) for a, b in groups if a and b])


def _whole_ops(ops: _Ops) -> _Ops:
    """The ops that have every derivative, in both modes and to any order."""

    def has_all(op: Op) -> bool:
        autograd = op.autograd
        tangents = [f.targets for f in autograd.tangents if f.expr]
        tangents += [derived.results for derived in autograd.derived_tangents]
        covered = {*autograd.covered_by_derivatives} & {*autograd.covered_by_tangents}
        is_covered = covered >= {*autograd.inputs} and set().union(*tangents) >= {*autograd.results}
        return not op.is_implicit and (is_covered or not autograd.inputs or not autograd.results)

    whole = {name: op for name, op in ops.items() if has_all(op)}
    while True:  # dropping an op may leave a gap in those that call it
        lacking = [
            name
            for name, op in whole.items()
            if "derivatives" not in op.fallback
            if any(_is_open(op, formula, whole) for formula in op.autograd.formulas)
        ]
        if not lacking:
            return whole
        whole = {name: op for name, op in whole.items() if name not in lacking}


def _is_open(op: Op, formula: Formula, whole: _Ops) -> bool:
    if formula.expr is None:
        return False
    return any(map(e.refuses_derivative, formula.expressions)) or any(
        name not in whole or not {*op.devices} <= {*whole[name].devices}
        for name in e.callees(formula.expr)
    )


def _with_open_formulas(op: Op, whole: _Ops) -> Op:
    def marked(formula: Formula) -> Formula:
        return replace(formula, is_open=_is_open(op, formula, whole))

    autograd = replace(
        op.autograd,
        derivatives=tuple(map(marked, op.autograd.derivatives)),
        tangents=tuple(map(marked, op.autograd.tangents)),
        derived_tangents=tuple(
            replace(one, transpose_of=one.transpose_of and marked(one.transpose_of))
            for one in op.autograd.derived_tangents
        ),
    )
    return replace(op, autograd=autograd)


def _with_adjoints(op: Op, ops: _Ops) -> Op:
    """Where a formula only calls a backward op, its transpose is that op's own formula."""
    if not op.autograd.derived_tangents:
        return op
    found = [(one, _adjoint(op, one.transpose_of, ops)) for one in op.autograd.derived_tangents]
    autograd = replace(
        op.autograd,
        tangents=(*op.autograd.tangents, *(formula for _, formula in found if formula)),
        derived_tangents=tuple(one for one, formula in found if not formula),
    )
    return replace(op, autograd=autograd)


def _adjoint(op: Op, formula: Formula | None, ops: _Ops) -> Formula | None:
    if not formula or formula.is_open or not isinstance(formula.expr, e.OpCall):
        return None
    call = formula.expr
    callee, given = ops[call.callee.full_name], e.arguments_by_name(call)
    grads = [(name, argument) for name, argument in given.items() if e.incoming(argument)]
    is_simple = len(grads) == len(op.autograd.results) == 1 and call.kind is Kind.TENSOR
    if not is_simple or callee.schema.has_tensor_lists or call.guarded:
        return None
    if callee.schema.mutated or callee.schema.flags or op.schema.flags:
        return None
    if not callee.has_derived_fake or callee.rules.is_dynamic:
        return None
    name, grad = grads[0]
    result = callee.schema.returns[0]
    own = next((f for f in callee.autograd.derivatives if f.expr and name in f.targets), None)
    if not own or not isinstance(grad, e.Grad) or grad.kind is not Kind.TENSOR:
        return None
    used = uses(callee, own)
    asks_what_is_needed = any(isinstance(node, e.NeedsGrad) for node in formula.expressions)
    if {name, result.name} & {*used.tensors} or result.name in used.shapes or asks_what_is_needed:
        return None
    # The formula reads only the shape of the gradient, so the result can stand for it.
    stand_in = e.ValueRef(Kind.TENSOR, grad.name)
    call = replace(call, arguments=tuple(stand_in if a is grad else a for a in call.arguments))
    tangent = e.Tangent(Kind.TENSOR, formula.targets[0])
    return replace(formula, targets=(grad.name,), expr=e.Adjoint(Kind.TENSOR, call, name, tangent))
