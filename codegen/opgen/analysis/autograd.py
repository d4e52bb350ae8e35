"""`derivatives` and `tangents`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from opgen.analysis.dtypes import can_be_floating
from opgen.analysis.expressions import Scope
from opgen.analysis.fields import Fields
from opgen.analysis.formula import Callees, FormulaChecker
from opgen.analysis.signature import find_value, split_names
from opgen.diagnostics import AlreadyReported, Diagnostics, Mistake
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Expr, Kind
from opgen.model.project import Autograd, Formula, Rules
from opgen.model.schema import Value
from opgen.syntax.document import Text
from opgen.syntax.expression import parse_expression

NON_DIFFERENTIABLE = "non_differentiable"
NOT_IMPLEMENTED = "not_implemented"


def declared_non_differentiable(fields: Fields) -> frozenset[str]:
    keys = (key for key, text in fields.pairs("derivatives") if text.value == NON_DIFFERENTIABLE)
    return frozenset(name.value for key in keys for name in split_names(key))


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

    def read(self, is_implicit: bool) -> Autograd:
        before = len(self.diagnostics.mistakes)
        results = [result for result in self.schema.fresh_returns if result.holds_tensors]
        backward = self.entries("derivatives", self.schema.tensor_arguments, "a tensor argument")
        forward = self.entries("tangents", results, "a tensor return")
        for targets, text in backward:
            if both := self.excluded.intersection(targets):
                message = (
                    f"'{min(both)}' has a formula, but `tangents` calls it {NON_DIFFERENTIABLE}"
                )
                self.diagnostics.error(
                    text.position, message, "to lack a tangent, just leave it out"
                )
        inputs = self.differentiable(self.schema.tensor_arguments)
        outputs = self.differentiable(results)
        autograd = Autograd((), (), frozenset(self.excluded), inputs, outputs)
        key = "derivatives" if backward or not forward else "tangents"
        if is_implicit and key in self.fields:
            message = "autograd follows the ops inside a CompositeImplicitAutograd kernel"
            hint = f"remove `{key}`, or use CompositeExplicitAutograd"
            self.diagnostics.error(self.fields.at(key), message, hint)
            return autograd
        claims = [text for _, text in backward + forward if text.value.strip() != NOT_IMPLEMENTED]
        unclaimed = {n for names, text in backward + forward if text not in claims for n in names}
        if claims and self.is_refused(key, autograd, unclaimed):
            return autograd

        grads = {f"grad_{name}": e.Grad(Kind.TENSOR, name) for name in outputs}
        if len(outputs) == 1:
            grads["grad"] = e.Grad(Kind.TENSOR, outputs[0])
        single = (name for name in inputs if not self.schema.values[name].is_list)
        tangents = {f"{name}_t": e.Tangent(Kind.TENSOR, name) for name in single}
        autograd = replace(
            autograd,
            derivatives=self.formulas(backward, grads, autograd, is_backward=True),
            tangents=self.formulas(forward, tangents, autograd, is_backward=False),
        )
        covered = _incoming_used(autograd.tangents)
        autograd = replace(autograd, covered_by_tangents=tuple(n for n in inputs if n in covered))
        has_every_formula = len(autograd.derivatives) == len(backward)
        is_sound = self.scope.is_complete and len(self.diagnostics.mistakes) == before
        is_whole = self.scope.is_complete and not self.fields.malformed & {"derivatives", "dtypes"}
        if is_whole and self.fields.pairs("derivatives"):
            self.check_inputs_listed(inputs, backward)
        if is_sound and has_every_formula:
            self.check_gradients_used(autograd)
        return autograd

    def entries(
        self, key: str, targets: Iterable[Value], what: str
    ) -> list[tuple[tuple[str, ...], Text]]:
        """The formulas under a key. Names that are non_differentiable go to `excluded`."""
        tensors = [value for value in self.schema.values.values() if value.holds_tensors]
        seen: set[str] = set()
        entries = []
        for names, text in self.fields.pairs(key):
            is_excluded = text.value.strip() == NON_DIFFERENTIABLE
            found = []
            for name in split_names(names):
                with self.diagnostics.collect():
                    value = find_value(name, tensors if is_excluded else targets, what)
                    if value.name in seen or (value.name in self.excluded and not is_excluded):
                        raise Mistake(name.position, f"'{value.name}' is listed twice", "keep one")
                    seen.add(value.name)
                    if not is_excluded and not can_be_floating(value.name, self.rules):
                        message = f"'{value.name}' is never floating, so it has no derivative"
                        raise Mistake(name.position, message, "remove this line")
                    found.append(value.name)
            if is_excluded:
                self.excluded.update(found)
            elif len(found) == len(split_names(names)):
                entries.append((tuple(found), text))
        return entries

    def differentiable(self, values: Iterable[Value]) -> tuple[str, ...]:
        names = (value.name for value in values if value.name not in self.excluded)
        return tuple(name for name in names if can_be_floating(name, self.rules))

    def is_refused(self, key: str, autograd: Autograd, unclaimed: set[str]) -> bool:
        names = [name for name in autograd.inputs if name not in unclaimed] + [*autograd.results]
        lists = [name for name in names if self.schema.values[name].is_list]
        if self.schema.mutated:
            message = "a mutating op can't have derivatives in this version"
            hint = "give them to an op that returns new tensors, which may call this one on copies"
        elif lists:
            message = f"'{lists[0]}' is a Tensor[], which can't have derivatives in this version"
            hint = (
                f"mark it {NON_DIFFERENTIABLE} or {NOT_IMPLEMENTED},"
                " or stack the list in a CompositeImplicitAutograd op"
            )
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
                if not isinstance(leaf, r.Absent)
            )

        if sum(map(broadcasts, self.rules.inputs)) < 2:
            return None
        return next(
            (n for n in autograd.results if n in self.rules.results and not broadcasts(n)), None
        )

    def formulas(
        self,
        entries: list[tuple[tuple[str, ...], Text]],
        incoming: dict[str, e.Grad] | dict[str, e.Tangent],
        autograd: Autograd,
        is_backward: bool,
    ) -> tuple[Formula, ...]:
        taken = {*self.schema.values, *self.scope.variables, *self.scope.lets}
        free = {name: value for name, value in incoming.items() if name not in taken}
        formulas = []
        for targets, text in entries:
            with self.diagnostics.collect():
                if text.value.strip() == NOT_IMPLEMENTED:
                    formulas.append(Formula(targets, None, NOT_IMPLEMENTED, text.position))
                    continue
                expression = parse_expression(text)
                checker = FormulaChecker(
                    expression, self.scope, self.rules, self.callees, free, is_backward
                )
                if len(targets) == 1:
                    checker.present.add(targets[0])
                expr = checker.check(expression.tree)
                _check_yield(expr, targets, text)
                self.check_uses_incoming(expr, list(free), text)
                expr = self.guard_opaque_results(expr)
                formulas.append(Formula(targets, expr, str(expression), text.position))
        return tuple(formulas)

    def check_uses_incoming(self, expr: Expr, names: list[str], text: Text) -> None:
        is_zero = isinstance(expr, e.TorchCall) and "zeros" in expr.name
        if not is_zero and not e.incoming(expr):
            if not self.scope.is_complete:
                raise AlreadyReported
            message = f"the formula uses none of {', '.join(names) or 'the incoming derivatives'}"
            hint = f"apply the chain rule, or write `torch.zeros_like(x)` or {NON_DIFFERENTIABLE}"
            raise Mistake(text.position, message, hint)

    def guard_opaque_results(self, expr: Expr) -> Expr:
        """Wrap each use of a floating non_differentiable result's values."""
        match expr:
            case e.ValueRef(kind=Kind.TENSOR, name=name):
                is_result = self.schema.values[name] in self.schema.returns
                if is_result and name in self.excluded and can_be_floating(name, self.rules):
                    return e.Opaque(Kind.TENSOR, expr)
                return expr
            case e.Property(tensor=e.ValueRef()):
                return expr
            case e.TorchCall(name="detach", arguments=[e.ValueRef()]):
                return expr
            case e.OpCall():
                # No derivative passes through these, whatever they are given.
                ignored = self.callees.non_differentiable.get(expr.callee.full_name, ())
                positional = len(expr.arguments) - len(expr.keywords)
                names = [a.name for a in expr.callee.arguments[:positional]] + list(expr.keywords)
                guarded = tuple(
                    argument if name in ignored else self.guard_opaque_results(argument)
                    for name, argument in zip(names, expr.arguments, strict=True)
                )
                return replace(expr, arguments=guarded)
        return expr.map_children(self.guard_opaque_results)

    def check_inputs_listed(
        self, inputs: tuple[str, ...], entries: list[tuple[tuple[str, ...], Text]]
    ) -> None:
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
                message = f"no formula uses grad_{name}, so that term would be dropped"
                hint = f"use it, or add `{name}: {NON_DIFFERENTIABLE}`"
                self.diagnostics.error(self.fields.at("derivatives"), message, hint)


def _incoming_used(formulas: Iterable[Formula]) -> set[str]:
    return {name for formula in formulas if formula.expr for name in e.incoming(formula.expr)}


def _check_yield(expr: Expr, targets: tuple[str, ...], text: Text) -> None:
    match expr:
        case e.Choice():
            _check_yield(expr.then, targets, text)
            _check_yield(expr.otherwise, targets, text)
            return
        case e.TorchCall():
            return  # how many it returns is known when it runs
        case e.OpCall(kind=Kind.TUPLE):
            count = len(expr.callee.returns)
        case e.Sequence(kind=Kind.LIST) if len(targets) > 1:
            count = len(expr.items)
        case Expr(kind=Kind.TENSOR):
            count = 1
        case _:
            message = f"the formula gives {expr.kind.value}, not a tensor"
            raise Mistake(text.position, message, "for a zero, write `torch.zeros_like(x)`")
    if count != len(targets):
        message = (
            f"the formula gives {count} tensor{'s' if count > 1 else ''} for {', '.join(targets)}"
        )
        hint = "name one for each, as in `a, b: f(grad)`, or take one with `f(grad)[0]`"
        raise Mistake(text.position, message, hint)
