"""The functions that check an op's arguments and plan its results, in Python."""

from __future__ import annotations

from collections.abc import Callable

from opgen.emit.python import text
from opgen.emit.python.expressions import Expressions
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Kind
from opgen.model.project import Op


class Rules(Expressions):
    def __init__(self, op: Op) -> None:
        self.op = op

    def bind(self) -> list[str]:
        lines = []
        for name, entry in self.op.rules.inputs.items():
            matches = self.branches(name, entry.rule, self.match)
            if self.op.skips_rule_if_none(name):
                matches = text.block(f'if call.has("{name}")', matches)
            lines += matches
        return lines

    def require(self) -> list[str]:
        lines = []
        for condition in self.op.rules.require:
            shown = [condition.text, *(mention.name for mention in e.mentions(condition.expr))]
            for part in e.conjuncts(condition.expr):
                arguments = (self.code(part), *map(text.literal, shown))
                lines.append(text.wrap("call.require(", arguments, ")", indent=4))
        return lines

    def plan(self) -> list[str]:
        entries = self.op.rules.results.items()
        return [
            line for name, one in entries for line in self.branches(name, one.rule, self.result)
        ]

    def branches(self, name: str, rule: r.Rule, leaf: Callable[[str, r.Rule], str]) -> list[str]:
        if not isinstance(rule, r.Conditional):
            return [leaf(text.literal(name), rule)]
        then = text.block(f"if {self.code(rule.test)}", self.branches(name, rule.then, leaf))
        return then + text.block("else", self.branches(name, rule.otherwise, leaf))

    def match(self, name: str, rule: r.Rule) -> str:
        forms = (self.form(form, is_input=True) for form in r.forms(rule))
        return text.wrap("call.match(", (name, *forms), ")", indent=4)

    def result(self, name: str, rule: r.Rule) -> str:
        fill = ["zeros=True"] if isinstance(rule, r.Zeros) else []
        leaf = next(r.leaves(rule))
        if isinstance(leaf, r.Like):
            return text.wrap("call.plan_like(", (name, text.literal(leaf.name), *fill), ")", 4)
        form = self.form(leaf, is_input=False) if isinstance(leaf, r.Form) else "None"
        return text.wrap("call.plan(", (name, form, *fill), ")", indent=4)

    def form(self, form: r.Form, is_input: bool) -> str:
        parts = (self.axis(part, is_input) for part in (form.dtype, *form.axes))
        return text.wrap("Form(", parts, ")", indent=8)

    def axis(self, axis: r.Axis, is_input: bool) -> str:
        match axis:
            case r.Wildcard():
                return "ANY"
            case r.Batch():
                return "..."
            case r.Dynamic():
                return f"Dynamic({self.code(axis.bound) if axis.bound else ''})"
            case e.Variable():
                return f'Group("{axis.name}")' if axis.kind is Kind.INTS else f'"{axis.name}"'
        return "lambda: " * (is_input and r.is_computed(axis)) + self.code(axis)
