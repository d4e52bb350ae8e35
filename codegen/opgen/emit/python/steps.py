"""Formulas as steps, which take a Derivative: for tangents, and for what opgen derives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from opgen.emit.python import text
from opgen.emit.python.formulas import Formulas, Locals
from opgen.emit.python.imports import names_in
from opgen.emit.python.rules import Rules
from opgen.emit.python.scopes import ModuleScope, OpScope
from opgen.model import expr as e
from opgen.model.derivatives import DerivedTangents, Formula


def printer_of(rules: Rules, formula: Formula, is_in_step: bool) -> Formulas:
    return Formulas(rules, formula, partial(_step_of_callee, rules.scope.module), is_in_step)


def _step_of_callee(module: ModuleScope, call: e.OpCall, argument: str) -> str:
    callee = module.of(call.callee.full_name)
    formulas = callee.op.autograd.derivatives
    return gradient_step(callee, next(one for one in formulas if argument in one.targets))


def gradient_step(scope: OpScope, formula: Formula) -> str:
    own = _name_of(scope, formula)
    if not formula.is_open:
        return own
    other = gradients_by_reference(scope, formula.targets)
    return _or_else(scope, formula, own, other, formula.targets)


def gradients_by_reference(scope: OpScope, inputs: Sequence[str]) -> str:
    return text.call("gradients_by_reference", scope.function("reference"), text.strings(inputs))


def _tangents_by_reference(scope: OpScope, inputs: Sequence[str], results: Sequence[str]) -> str:
    names = map(text.strings, (inputs, results))
    return text.call("tangents_by_reference", scope.function("reference"), *names)


def _or_else(scope: OpScope, formula: Formula, own: str, other: str, targets: Sequence[str]) -> str:
    assert formula.expr is not None
    callees = (scope.module.of(name).constant for name in e.callees(formula.expr))
    return text.call("or_else", own, other, text.strings(targets), "library", text.listed(callees))


def _name_of(scope: OpScope, formula: Formula) -> str:
    kind = "gradient" if formula in scope.op.autograd.derivatives else "tangent"
    return scope.function(f"{kind}_of_{formula.targets[0]}")


def step_functions(rules: Rules, is_adjoint_callee: bool) -> Iterator[str]:
    """One for each formula that is transposed, or that the reference may stand in for."""
    autograd = rules.op.autograd
    transposed = [one.transpose_of for one in autograd.derived_tangents]
    for formula in autograd.formulas:
        is_called = is_adjoint_callee and formula in autograd.derivatives
        if formula.is_open or formula in transposed or is_called:
            name = _name_of(rules.scope, formula)
            yield _function(
                rules, name, _formula_lines(rules, formula), formula in autograd.derivatives
            )


def tangents(rules: Rules) -> str:
    """The op's `tangents`, or no text if it has no forward mode."""
    scope, autograd, names = rules.scope, rules.op.autograd, Locals(rules)
    parts: list[tuple[Sequence[str], list[str]]] = []
    for formula in autograd.tangents:
        if formula.expr and formula.is_open:
            other = _tangents_by_reference(scope, e.incoming(formula.expr), formula.targets)
            step = _or_else(scope, formula, _name_of(scope, formula), other, formula.targets)
            parts.append((formula.targets, [text.call("below_transform", names.call, step)]))
        elif formula.expr:
            parts.append((formula.targets, _formula_lines(rules, formula)))
    for derived in autograd.derived_tangents:
        step = _derived_step(scope, derived)
        parts.append((derived.results, [text.call("below_transform", names.call, step)]))
    body = []
    for name in (name for name in rules.op.schema.flags if name in autograd.inputs and parts):
        body += names.refusal_if_unprepared(name, f"tensors_in({names.tangent(name)})")
    for targets, lines in parts:
        is_always = set(targets) >= set(autograd.results)
        body += lines if is_always else text.branch(names.needs_any(targets), lines)
    return _function(rules, scope.function("tangents"), body, is_backward=False) if body else ""


def _derived_step(scope: OpScope, derived: DerivedTangents) -> str:
    formula, inputs, results = derived.transpose_of, derived.inputs, derived.results
    if formula is None:
        return _tangents_by_reference(scope, inputs, results)
    how = "elementwise" if derived.is_elementwise else "transpose_of"
    own = text.call(how, _name_of(scope, formula), text.strings(inputs), text.strings(results))
    if not formula.is_open:
        return own
    return _or_else(scope, formula, own, _tangents_by_reference(scope, inputs, results), results)


def _formula_lines(rules: Rules, formula: Formula) -> list[str]:
    printer, call = printer_of(rules, formula, is_in_step=True), Locals(rules).call
    targets = {name: printer.derivative(name) for name in formula.targets}
    start = [" = ".join([*targets.values(), "None"])] if printer.may_leave_none else []
    adds = (f"{call}.add({text.literal(name)}, {local})" for name, local in targets.items())
    return [*start, *printer.lines(), *adds]


def _function(rules: Rules, name: str, body: list[str], is_backward: bool) -> str:
    """The function's first lines take from the Derivative what the body reads."""
    scope, autograd, names = rules.scope, rules.op.autograd, Locals(rules)
    call, used, values = names.call, names_in("\n".join(body)), rules.op.formula_values

    def fetch(local: str, code: str) -> Iterable[str]:
        return [f"{local} = {call}.{code}"] if local in used else []

    lines: list[str] = []
    for value, key in zip(values, map(text.literal, values), strict=True):
        lines += fetch(scope.value(value), f"values[{key}]")
        lines += fetch(names.metadata(value), f"metadata({key})")
        lines += fetch(names.needs(value), f"needs({key})")
    for value in autograd.results if is_backward else autograd.inputs:
        incoming = names.grad(value) if is_backward else names.tangent(value)
        lines += fetch(incoming, f"incoming_for({text.literal(value)})")
    if used.intersection(variables := scope.values(rules.variables)):
        lines.append(f"{text.several(variables)} = {call}.dims")
    return text.function(name, [f"{call}: Derivative"], lines + body)
