"""The `Formula(...)`s of an op's description: those that are written, and those derived."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.emit.python import text
from opgen.emit.python.formulas import Formulas
from opgen.model import expr as e
from opgen.model.derivatives import DerivedTangents, Formula
from opgen.model.formula_uses import Uses, uses
from opgen.model.project import Op, Project

Functions = dict[str, list[str]]  # the lines of each, by its name and parameter
_INDENT = 13


class Derivatives:
    def __init__(self, project: Project, op: Op, functions: Functions) -> None:
        self.project, self.op, self.functions = project, op, functions
        arguments = tuple(argument.name for argument in op.schema.tensor_arguments)
        self.reference_uses = Uses(arguments, (), dims=False)

    def backward(self) -> list[str]:
        autograd, described = self.op.autograd, []
        for formula in (formula for formula in autograd.derivatives if formula.expr):
            reference = _call("gradients_by_reference", text.strings(formula.targets))
            step = self.or_else(formula, self.function(formula), reference, formula.targets)
            described.append(_formula(formula.targets, step, uses(self.op, formula)))
        if inputs := autograd.by_reference:
            step = _call("gradients_by_reference", text.strings(inputs))
            described.append(_formula(inputs, step, self.reference_uses))
        return described

    def forward(self) -> list[str]:
        autograd = self.op.autograd
        steps = [self.tangent(formula) for formula in autograd.tangents if formula.expr]
        steps += map(self.derived, autograd.derived_tangents)
        # Only a write, by the op or its variant, needs to know what a tangent's formula reads.
        is_written = bool(self.op.schema.mutated) or "inplace" in self.op.variants
        return [
            _formula(targets, step, Uses(used.tensors if is_written else (), (), used.dims))
            for targets, step, used in steps
        ]

    def tangent(self, formula: Formula) -> tuple[Sequence[str], str, Uses]:
        assert formula.expr is not None
        step = self.function(formula)
        if formula.is_open:
            reference = _by_reference(e.incoming(formula.expr), formula.targets)
            step = _call("below_transform", self.or_else(formula, step, reference, formula.targets))
        return formula.targets, step, uses(self.op, formula)

    def derived(self, one: DerivedTangents) -> tuple[Sequence[str], str, Uses]:
        step, used = _by_reference(one.inputs, one.results), self.reference_uses
        if formula := one.transpose_of:
            names = map(text.strings, (one.inputs, one.results))
            how = "elementwise" if one.is_elementwise else "transpose_of"
            own = _call(how, self.function(formula), *names)
            step, used = self.or_else(formula, own, step, one.results), uses(self.op, formula)
        return one.results, _call("below_transform", step), used

    def function(self, formula: Formula) -> str:
        """Defines it, and gives its name."""
        autograd = self.op.autograd
        kind = "derivative" if formula in autograd.derivatives else "tangent"
        listed = autograd.derivatives if kind == "derivative" else autograd.tangents
        index = [one for one in listed if one.expr].index(formula)
        name = f"_{kind}{index}_{self.op.schema.flat_name}"
        self.functions[f"{name}(call: Derivative)"] = Formulas(self.project, self.op).body(formula)
        return name

    def or_else(self, formula: Formula, own: str, reference: str, targets: Sequence[str]) -> str:
        if not formula.is_open or not formula.expr:
            return own
        callees = (f"{self.project.namespace}::{name}" for name in e.callees(formula.expr))
        return _call(
            "or_else", own, reference, text.strings(targets), "library", text.strings(callees)
        )


def _by_reference(inputs: Sequence[str], results: Sequence[str]) -> str:
    return _call("tangents_by_reference", text.strings(inputs), text.strings(results))


def _call(function: str, *arguments: str) -> str:
    return text.wrap(f"{function}(", arguments, ")", _INDENT)


def _formula(targets: Sequence[str], step: str, used: Uses) -> str:
    fields = {
        "tensors": used.tensors and text.strings(used.tensors, _INDENT),
        "shapes": used.shapes and text.strings(used.shapes, _INDENT),
        "dims": used.dims,
    }
    return text.construct("Formula", [text.strings(targets, _INDENT), step], fields, 9)
