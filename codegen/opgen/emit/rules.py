"""The functions that check an op's arguments and plan its results, in either language."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import Op


class Language(Protocol):
    """The runtimes have the same methods on a call, so only the spelling differs."""

    any_size: str
    batch: str
    zeros: str

    def code(self, expr: e.Expr) -> str: ...
    def reference(self, name: str) -> str: ...
    def variable(self, variable: e.Variable) -> str: ...
    def string(self, value: str) -> str: ...
    def listed(self, items: Iterable[str]) -> str: ...
    def form(self, dtype: str, axes: list[str]) -> str: ...
    def dynamic(self, bound: str) -> str: ...
    def after_require(self, size: str) -> str: ...
    def statement(self, method: str, *arguments: str) -> str: ...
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

    def bind(self) -> list[str]:
        lines = []
        for name, entry in self.op.rules.inputs.items():
            matches = self.branches(name, entry.rule, self.match)
            if self.op.skips_rule_if_none(name):
                is_given = self.language.code(e.IsPresent(e.Kind.BOOL, name))
                matches = self.language.branch(is_given, matches, [])
            lines += matches
        return lines

    def require(self) -> list[str]:
        language, lines = self.language, []
        for condition in self.op.rules.require:
            shown = language.listed(language.reference(m.name) for m in e.mentions(condition.expr))
            written = language.string(condition.text)
            for part in e.conjuncts(condition.expr):
                lines.append(language.statement("require", language.code(part), written, shown))
        return lines

    def plan(self) -> list[str]:
        lines = []
        for name, entry in self.op.rules.results.items():
            lines += self.branches(name, entry.rule, self.result)
        return lines

    def branches(self, name: str, rule: r.Rule, leaf: Callable[[str, r.Rule], str]) -> list[str]:
        if not isinstance(rule, r.Conditional):
            return [leaf(self.language.reference(name), rule)]
        then, otherwise = (self.branches(name, side, leaf) for side in (rule.then, rule.otherwise))
        return self.language.branch(self.language.code(rule.test), then, otherwise)

    def match(self, argument: str, rule: r.Rule) -> str:
        forms = self.language.listed(self.form(form, is_input=True) for form in r.forms(rule))
        return self.language.statement("match", argument, forms)

    def result(self, result: str, rule: r.Rule) -> str:
        language = self.language
        fill = [language.zeros] if isinstance(rule, r.Zeros) else []
        match next(r.leaves(rule)):
            case r.Like(name=source):
                return language.statement("plan_like", result, language.reference(source), *fill)
            case r.Form() as form:
                return language.statement("plan", result, self.form(form, is_input=False), *fill)
        return language.statement("plan_none", result)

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
            case e.Variable():
                return language.variable(axis)
        size = language.code(axis)
        return language.after_require(size) if is_input and r.is_computed(axis) else size
