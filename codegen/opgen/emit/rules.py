"""The functions that check an op's arguments and plan its results, in either language."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import ItemGroup, Op


class Language(Protocol):
    """The runtimes have the same methods on a call, so only the spelling differs."""

    any_size: str
    batch: str

    def code(self, expr: e.Expr) -> str: ...
    def number(self, expr: e.Expr) -> str: ...
    def reference(self, name: str) -> str: ...
    def variable(self, variable: e.Variable) -> str: ...
    def string(self, value: str) -> str: ...
    def listed(self, items: Iterable[str]) -> str: ...
    def form(self, dtype: str, axes: list[str]) -> str: ...
    def dynamic(self, bound: str) -> str: ...
    def after_require(self, size: str) -> str: ...
    def statement(self, method: str, *arguments: str) -> str: ...
    def evaluated(self, expr: e.Expr) -> str: ...
    def affine(self, axis: e.Affine) -> str: ...
    def for_each_item(self, group: ItemGroup, results: bool, body: list[str]) -> list[str]: ...
    def branch(self, test: str, then: list[str], otherwise: list[str]) -> list[str]: ...


def rule_functions(op: Op, language: Language) -> dict[str, list[str]]:
    """The lines of `bind`, `require` and `plan`, where they have any."""
    writer = _Writer(op, language)
    functions = {"bind": writer.bind(), "require": writer.require(), "plan": writer.plan()}
    return {name: lines for name, lines in functions.items() if lines}


@dataclass(frozen=True)
class _Writer:
    op: Op
    language: Language
    only_binds: bool = False  # whether any size will do for a computed dim

    def bind(self) -> list[str]:
        rules = self.op.rules
        lines = self.matches(name for name, entry in rules.inputs.items() if not entry.is_each)
        for group in rules.item_groups:
            lines += self.language.for_each_item(group, False, self.matches_of_item(group))
        return lines

    def matches_of_item(self, group: ItemGroup) -> list[str]:
        """An item's names start out unbound, so computed dims take a second round."""
        entries = self.op.rules.inputs
        names = [n for n in group.inputs if n in entries and entries[n].is_each]
        if not any(r.has_computed_dims(entries[name].rule) for name in names):
            return self.matches(names)
        return replace(self, only_binds=True).matches(names) + self.matches(names)

    def matches(self, names: Iterable[str]) -> list[str]:
        lines = []
        for name in names:
            matches = self.branches(name, self.op.rules.inputs[name].rule, self.match)
            lines += self.if_given(name, matches) if self.op.skips_rule_if_none(name) else matches
        return lines

    def if_given(self, name: str, lines: list[str]) -> list[str]:
        return self.language.branch(self.language.code(e.IsPresent(e.Kind.BOOL, name)), lines, [])

    def require(self) -> list[str]:
        language, lines = self.language, []
        for name, tensor in self.op.rules.axes.items():
            value = self.op.schema.values[name]
            check = [language.evaluated(e.wrapped_axis(e.ValueRef(e.kind_of(value), name), tensor))]
            lines += self.if_given(name, check) if value.is_optional else check
        for condition in self.op.rules.require:
            shown = language.listed(language.reference(m.name) for m in e.mentions(condition.expr))
            written = [language.string(condition.text), shown]
            written += [language.string(f": {condition.message}")] if condition.message else []
            for part in e.conjuncts(condition.expr):
                lines.append(language.statement("require", language.code(part), *written))
        return lines

    def plan(self) -> list[str]:
        rules = self.op.rules
        lines = self.plans(name for name, entry in rules.results.items() if not entry.is_each)
        for group in rules.item_groups:
            if group.results:
                body = self.matches_of_item(group) + self.plans(group.results)
                lines += self.language.for_each_item(group, True, body)
        return lines + self.plans(rules.scratch)

    def plans(self, names: Iterable[str]) -> list[str]:
        entries = {**self.op.rules.results, **self.op.rules.scratch}
        return [line for n in names for line in self.branches(n, entries[n].rule, self.result)]

    def branches(
        self, name: str, rule: r.Rule, leaf: Callable[[str, r.Rule], list[str]]
    ) -> list[str]:
        if not isinstance(rule, r.Conditional):
            return leaf(self.language.reference(name), rule)
        then, otherwise = (self.branches(name, side, leaf) for side in (rule.then, rule.otherwise))
        return self.language.branch(self.language.code(rule.test), then, otherwise)

    def match(self, argument: str, rule: r.Rule) -> list[str]:
        forms = self.language.listed(self.form(form, is_input=True) for form in r.forms(rule))
        return [self.language.statement("match", argument, forms)]

    def result(self, result: str, rule: r.Rule) -> list[str]:
        language = self.language
        match rule:
            case r.Filled(value=e.ValueRef(kind=e.Kind.TENSOR, name=name)):
                copy = language.statement("fill", result, language.reference(name))
                return [*self.result(result, rule.rule), copy]
            case r.Filled():
                fill = language.statement("fill", result, language.number(rule.value))
                return [*self.result(result, rule.rule), fill]
            case r.Like():
                dtype = [language.code(rule.dtype)] if rule.dtype else []
                source = language.reference(rule.name)
                return [language.statement("plan_like", result, source, *dtype)]
            case r.Form():
                order = [language.listed(map(str, rule.order))] if rule.order else []
                return [language.statement("plan", result, self.form(rule, is_input=False), *order)]
        return [language.statement("plan_none", result)]

    def form(self, form: r.Form, is_input: bool) -> str:
        dtype, *axes = (self.axis(axis, is_input) for axis in (form.dtype, *form.axes))
        return self.language.form(dtype, axes)

    def axis(self, axis: r.Axis, is_input: bool) -> str:
        language = self.language
        match axis:
            case r.Wildcard():
                return language.any_size
            case r.Batch():
                return language.batch
            case r.Dynamic():
                return language.dynamic(language.code(axis.bound) if axis.bound else "")
            case e.Affine():
                return language.affine(axis)
            case e.Variable():
                return language.variable(axis)
        size = language.code(axis)
        if is_input and r.is_computed(axis):
            return language.any_size if self.only_binds else language.after_require(size)
        return size
