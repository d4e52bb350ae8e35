"""`derivatives` and `tangents`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.derivatives import Autograd, Formula
from opgen.model.expr import Expr, kind_of
from opgen.model.project import Rules
from opgen.model.schema import Value
from opgen.spec.analysis.dtypes import can_be_floating
from opgen.spec.analysis.expressions import Scope
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.formula import Callees, FormulaChecker
from opgen.spec.analysis.formula_yield import check_yield
from opgen.spec.analysis.new_values import new_values_of
from opgen.spec.analysis.saved import results_there_for
from opgen.spec.analysis.signature import find_value, split_names
from opgen.spec.diagnostics import AlreadyReported, Diagnostics, Mistake
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.expression import parse_expression

NON_DIFFERENTIABLE = "non_differentiable"
NOT_IMPLEMENTED = "not_implemented"
_Entry = tuple[tuple[str, ...], Text]


class AutogradReader:
    def __init__(
        self, fields: Fields, scope: Scope, rules: Rules, callees: Callees, diagnostics: Diagnostics
    ) -> None:
        self.fields = fields
        self.scope = scope
        self.schema = scope.schema
        self.rules = rules
        self.callees = callees
        self.diagnostics = diagnostics
        self.excluded: set[str] = set()
        self.taken = {*self.schema.values, *scope.variables, *scope.lets}
        self.new_values = new_values_of(self.schema, self.taken)
        self.values = self.schema.values | self.new_values.by_name

    def read(self, is_implicit: bool, has_fallback: bool, saved: tuple[str, ...]) -> Autograd:
        """With a fallback, the reference has the derivatives that no entry speaks of."""
        if self.fields.text("derivatives"):
            return self.outside_autograd(is_implicit)
        before = len(self.diagnostics.mistakes)
        self.excluded.update(saved)
        # New values come first, since a written tensor should be its node's first output.
        results = list(self.new_values.by_argument.values())
        results += (result for result in self.schema.fresh_returns if result.holds_tensors)
        backward = self.entries("derivatives", self.schema.tensor_arguments, "a tensor argument")
        what = "a tensor return, or a new value" if self.schema.mutated else "a tensor return"
        forward = self.entries("tangents", results, what)
        self.exclude_new_values(backward, forward)
        inputs = self.differentiable(self.schema.tensor_arguments)
        outputs = self.differentiable(results)
        autograd = Autograd(
            non_differentiable=frozenset(self.excluded),
            inputs=tuple(sorted(inputs, key=lambda name: not self.values[name].is_mutated)),
            results=outputs,
            new_values=self.new_values.by_argument,
            auto=self.fields.at("tangents") if self.fields.text("tangents") else None,
        )
        key = "derivatives" if backward or not (forward or autograd.auto) else "tangents"
        if is_implicit and key in self.fields:
            self.refuse_beside_composite(key)
        if is_implicit or "existing" in self.fields:
            fresh = tuple(name for name in outputs if name in self.schema.values)
            return replace(autograd, results=fresh, new_values={}, auto=None)
        has_claims = any(text.value.strip() != NOT_IMPLEMENTED for _, text in backward + forward)
        if has_claims and self.is_refused(key, autograd):
            return replace(autograd, auto=None)

        autograd = replace(
            autograd,
            derivatives=self.formulas(backward, self.gradients(outputs), is_backward=True),
            tangents=self.formulas(forward, self.tangents(inputs), is_backward=False),
        )
        covered = _incoming_used(autograd.tangents)
        listed = {name for targets, _ in backward for name in targets}
        autograd = replace(
            autograd,
            covered_by_tangents=tuple(name for name in inputs if name in covered),
            by_reference=tuple(n for n in inputs if has_fallback and outputs and n not in listed),
        )
        has_every_formula = len(autograd.derivatives) == len(backward)
        is_sound = self.scope.is_complete and len(self.diagnostics.mistakes) == before
        is_whole = self.scope.is_complete and not self.fields.malformed & {"derivatives", "dtypes"}
        if is_whole and self.fields.pairs("derivatives") and not has_fallback:
            self.check_inputs_listed(inputs, backward)
        if is_sound and has_every_formula:
            self.check_gradients_used(autograd)
        if is_sound and is_whole and autograd.auto and not autograd.covered_by_derivatives:
            message = "`auto` transposes the formulas of `derivatives`, and there are none"
            self.diagnostics.error(autograd.auto, message, "add them, or remove `tangents`")
        return autograd

    def outside_autograd(self, is_implicit: bool) -> Autograd:
        if is_implicit:
            self.refuse_beside_composite("derivatives")
        if "tangents" in self.fields:
            message = f"the whole op is {NON_DIFFERENTIABLE}"
            self.diagnostics.error(self.fields.at("tangents"), message, "remove `tangents`")
        tensors = frozenset(name for name, value in self.values.items() if value.holds_tensors)
        new_values = self.new_values.by_argument
        return Autograd(non_differentiable=tensors, new_values=new_values, is_outside=True)

    def refuse_beside_composite(self, key: str) -> None:
        message = "autograd follows the ops inside a CompositeImplicitAutograd kernel"
        hint = f"remove `{key}`, or use CompositeExplicitAutograd"
        self.diagnostics.error(self.fields.at(key), message, hint)

    def gradients(self, outputs: tuple[str, ...]) -> dict[str, e.Grad]:
        found: dict[str, e.Grad] = {}
        for name in outputs:
            grad = e.Grad(kind_of(self.values[name]), name)
            found |= {f"grad_{spelling}": grad for spelling in self.new_values.spellings(name)}
            if len(outputs) == 1:
                found["grad"] = grad
        return found

    def tangents(self, inputs: tuple[str, ...]) -> dict[str, e.Tangent]:
        return {f"{name}_t": e.Tangent(kind_of(self.values[name]), name) for name in inputs}

    def entries(self, key: str, targets: Iterable[Value], what: str) -> list[_Entry]:
        """The formulas under a key. Names that are non_differentiable go to `excluded`."""
        tensors = [value for value in self.values.values() if value.holds_tensors]
        returned = self.new_values.returned
        allowed = [*targets, *(self.values[name] for name in returned if key == "tangents")]
        seen: set[str] = set()
        entries = []
        for names, text in self.fields.pairs(key):
            is_excluded = text.value.strip() == NON_DIFFERENTIABLE
            found = []
            for name in split_names(names):
                with self.diagnostics.collect():
                    value = find_value(name, tensors if is_excluded else allowed, what)
                    value = returned.get(value.name, value)
                    if value.name in seen or (value.name in self.excluded and not is_excluded):
                        raise Mistake(name.position, f"'{value.name}' is listed twice", "keep one")
                    seen.add(value.name)
                    if not is_excluded and not self.can_be_floating(value.name):
                        message = f"'{value.name}' is never floating, so it has no derivative"
                        raise Mistake(name.position, message, "remove this line")
                    found.append(value.name)
            if is_excluded:
                self.excluded.update(found)
            elif len(found) == len(split_names(names)):
                entries.append((tuple(found), text))
        return entries

    def exclude_new_values(self, backward: list[_Entry], forward: list[_Entry]) -> None:
        by_argument = self.new_values.by_argument
        self.excluded |= {new.name for old, new in by_argument.items() if old in self.excluded}
        for targets, text in backward + forward:
            if both := self.excluded.intersection(targets):
                other = "tangents" if (targets, text) in backward else "derivatives"
                message = (
                    f"'{min(both)}' has a formula, but `{other}` calls it {NON_DIFFERENTIABLE}"
                )
                hint = "to lack a tangent, just leave it out"
                self.diagnostics.error(text.position, message, hint)

    def can_be_floating(self, name: str) -> bool:
        return can_be_floating(self.new_values.argument_of(name), self.rules)

    def differentiable(self, values: Iterable[Value]) -> tuple[str, ...]:
        names = (value.name for value in values if value.name not in self.excluded)
        return tuple(filter(self.can_be_floating, names))

    def is_refused(self, key: str, autograd: Autograd) -> bool:
        names = (name for old in autograd.new_values for name in (f"{old}_new", f"grad_{old}"))
        if clash := next((name for name in names if name in self.taken), None):
            message = f"formulas need the name '{clash}' for a mutated argument, and it is taken"
            hint = "rename that argument, return, dim or `let`"
        elif reduced := self.result_without_batch(autograd):
            message = f"'{reduced}' has no `...`, so formulas can't tell how inputs were broadcast"
            hint = "give the inputs a group such as `*B` instead, and broadcast them before the op"
        elif not autograd.results:
            message, hint = "no result is differentiable", f"remove `{key}`"
        else:
            return False
        self.diagnostics.error(self.fields.at(key), message, hint)
        return True

    def result_without_batch(self, autograd: Autograd) -> str | None:
        """Formulas see the inputs as they came; only a gradient carries the whole batch."""

        def broadcasts(name: str) -> bool:
            entry = self.rules.get(name)
            return entry is not None and any(
                broadcasts(leaf.name) if isinstance(leaf, r.Like) else leaf.broadcasts
                for leaf in r.leaves(entry.rule)
                if isinstance(leaf, r.Form | r.Like)
            )

        if sum(map(broadcasts, self.rules.inputs)) < 2:
            return None
        names = map(self.new_values.argument_of, autograd.results)
        return next((name for name in names if self.rules.get(name) and not broadcasts(name)), None)

    def formulas(
        self, entries: list[_Entry], incoming: Mapping[str, e.Grad | e.Tangent], is_backward: bool
    ) -> tuple[Formula, ...]:
        free = {name: value for name, value in incoming.items() if name not in self.taken}
        formulas = []
        for targets, text in entries:
            with self.diagnostics.collect():
                if text.value.strip() == NOT_IMPLEMENTED:
                    formulas.append(Formula(targets, None, NOT_IMPLEMENTED, text.position))
                    continue
                expression = parse_expression(text)
                checker = FormulaChecker(
                    expression,
                    self.scope,
                    self.rules,
                    self.callees,
                    free,
                    self.new_values,
                    is_backward,
                )
                values = [self.values[name] for name in targets]
                recorded = targets if is_backward else [one.name for one in incoming.values()]
                there = [results_there_for(name, self.schema, self.rules) for name in recorded]
                checker.present |= set.intersection(*there) if there else set()
                if len(targets) == 1:
                    checker.present.add(targets[0])
                    if self.values[self.new_values.argument_of(targets[0])].type == values[0].type:
                        checker.present.add(self.new_values.argument_of(targets[0]))
                expr = checker.check(expression.tree, any(value.is_list for value in values))
                check_yield(expr, values, text)
                self.check_uses_incoming(expr, list(free), text)
                expr = self.guard_opaque_results(expr)
                formulas.append(Formula(targets, expr, str(expression), text.position))
        return tuple(formulas)

    def check_uses_incoming(self, expr: Expr, names: list[str], text: Text) -> None:
        if not _is_zero(expr) and not e.incoming(expr):
            if not self.scope.is_complete:
                raise AlreadyReported
            message = f"the formula uses none of {', '.join(names) or 'the incoming derivatives'}"
            hint = f"apply the chain rule, or write `torch.zeros_like(x)` or {NON_DIFFERENTIABLE}"
            raise Mistake(text.position, message, hint)

    def guard_opaque_results(self, expr: Expr) -> Expr:
        """Wrap each use of a floating non_differentiable result's values."""
        match expr:
            case e.ValueRef(name=name):
                is_result = self.values[name] not in self.schema.arguments
                if is_result and name in self.excluded and self.can_be_floating(name):
                    return e.Opaque(expr.kind, expr)
                return expr
            case e.Property(tensor=e.ValueRef()) | e.Length(sequence=e.ValueRef()):
                return expr
            case e.TorchCall(name="detach", arguments=[e.ValueRef()]):
                return expr
        return expr.map_children(self.guard_opaque_results)

    def check_inputs_listed(self, inputs: tuple[str, ...], entries: list[_Entry]) -> None:
        written = {n.value for key, _ in self.fields.pairs("derivatives") for n in split_names(key)}
        listed = {name for targets, _ in entries for name in targets} | written
        for name in inputs:
            if name not in listed:
                message = f"'{name}' can be floating, but has no derivative"
                hint = f"add `{name}:` with a formula, {NON_DIFFERENTIABLE} or {NOT_IMPLEMENTED}"
                self.diagnostics.error(self.fields.at("derivatives"), message, hint)

    def check_gradients_used(self, autograd: Autograd) -> None:
        used = _incoming_used(autograd.derivatives)
        for name in autograd.results:
            if used and name not in used:
                grad = f"grad_{self.new_values.argument_of(name)}"
                message = f"no formula uses {grad}, so that term would be dropped"
                hint = f"use it, or add `{name}: {NON_DIFFERENTIABLE}`"
                self.diagnostics.error(self.fields.at("derivatives"), message, hint)


def _incoming_used(formulas: Iterable[Formula]) -> set[str]:
    return {name for formula in formulas if formula.expr for name in e.incoming(formula.expr)}


def _is_zero(expr: Expr) -> bool:
    item = expr.element if isinstance(expr, e.Comprehension) else expr
    return isinstance(item, e.TorchCall) and "zeros" in item.name
