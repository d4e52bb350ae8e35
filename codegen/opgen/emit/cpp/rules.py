"""The functions that check an op's arguments and plan its results, in C++."""

from __future__ import annotations

from collections.abc import Callable

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.templating import wrap
from opgen.model import expr as e
from opgen.model import rules as r


def block(opening: str, lines: list[str]) -> list[str]:
    return [f"{opening} {{", *("  " + line.replace("\n", "\n  ") for line in lines), "}"]


class Rules(Expressions):
    def bind(self) -> list[str]:
        lines = []
        for name, entry in self.op.rules.inputs.items():
            matches = self.branches(name, entry.rule, self.match)
            if self.op.skips_rule_if_none(name):
                matches = block(f"if (call.has({self.place(name)}))", matches)
            lines += matches
        return lines

    def require(self) -> list[str]:
        lines = []
        for condition in self.op.rules.require:
            shown = self.places([mention.name for mention in e.mentions(condition.expr)])
            for part in e.conjuncts(condition.expr):
                arguments = (self.code(part), text.string(condition.text), shown)
                lines.append(wrap("call.require(", arguments, ");", indent=2))
        return lines

    def plan(self) -> list[str]:
        entries = self.op.rules.results.items()
        return [
            line for name, one in entries for line in self.branches(name, one.rule, self.result)
        ]

    def branches(self, name: str, rule: r.Rule, leaf: Callable[[str, r.Rule], str]) -> list[str]:
        if not isinstance(rule, r.Conditional):
            return [leaf(self.place(name), rule)]
        then = block(f"if ({self.code(rule.test)})", self.branches(name, rule.then, leaf))
        return then[:-1] + block("} else", self.branches(name, rule.otherwise, leaf))

    def match(self, place: str, rule: r.Rule) -> str:
        forms = [self.form(form, is_input=True) for form in r.forms(rule)]
        if not forms:
            return f"call.match_none({place});"
        given = forms[0] if len(forms) == 1 else wrap("{", forms, "}", indent=6)
        return wrap("call.match(", (place, given), ");", indent=2)

    def result(self, place: str, rule: r.Rule) -> str:
        fill = ["Call::kZeros"] if isinstance(rule, r.Zeros) else []
        match next(r.leaves(rule)):
            case r.Like(name=source):
                return wrap("call.plan_like(", (place, self.place(source), *fill), ");", indent=2)
            case r.Form() as form:
                return wrap("call.plan(", (place, self.form(form, False), *fill), ");", indent=2)
        return f"call.plan_none({place});"

    def form(self, form: r.Form, is_input: bool) -> str:
        axes = [self.axis(axis, is_input) for axis in form.axes]
        return wrap(f"form({self.axis(form.dtype, is_input)}, {{", axes, "})", indent=6)

    def axis(self, axis: r.Axis, is_input: bool) -> str:
        match axis:
            case r.Wildcard():
                return "any()"
            case r.Batch():
                return "batch()"
            case r.Dynamic():
                return f"dynamic({self.code(axis.bound) if axis.bound else ''})"
            case e.Variable():
                return self.place(axis.name)
        if is_input and r.is_computed(axis):
            return f"call.later([&] {{ return {self.code(axis)}; }})"
        return self.code(axis)
