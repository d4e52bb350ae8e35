"""The C++ functions that check an op's arguments and plan its results."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.templating import indented, wrap
from opgen.lowering import steps as s
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import Op


def rule_functions(op: Op, cpp: Expressions) -> dict[str, list[str]]:
    """The lines of `bind`, `require` and `plan`, where they have any."""
    steps, printer = s.lower(op), _Printer(cpp)
    parts = {"bind": steps.bind, "require": steps.require, "plan": steps.results + steps.scratch}
    return {name: printer.lines(part) for name, part in parts.items() if part}


def words_for(cpp: Expressions, condition: r.Condition) -> list[str]:
    """What an error says of a condition: its text, the values in it, and its message."""
    shown = [cpp.reference(one.name) for one in e.mentions(condition.expr)]
    if e.reads_capability(condition.expr):
        shown.append('{"capability()", capability(call)}')
    words = [text.string(condition.text), cpp.listed(shown)]
    return words + ([text.string(f": {condition.message}")] if condition.message else [])


def arrangement_of(arrangement: r.Arrangement) -> str:
    fields = {
        "order": arrangement.order and f"{{{', '.join(map(str, arrangement.order))}}}",
        "is_rows": arrangement.is_rows and "true",
        "alignment": arrangement.alignment,
    }
    return f"{{{', '.join(f'.{name} = {code}' for name, code in fields.items() if code)}}}"


@dataclass(frozen=True)
class _Printer:
    cpp: Expressions
    only_binds: bool = False  # whether any size will do for a computed dim

    def lines(self, steps: Iterable[s.Step]) -> list[str]:
        return [line for step in steps for line in self.step(step)]

    def step(self, step: s.Step) -> list[str]:
        cpp = self.cpp
        match step:
            case s.Match():
                forms = cpp.listed(self.form(form, is_input=True) for form in step.forms)
                return [cpp.statement("match", cpp.reference(step.name), forms)]
            case s.Evaluate():
                return [f"{cpp.code(step.expr)};"]
            case s.Require(condition=condition):
                return [cpp.statement("require", cpp.code(step.part), *words_for(cpp, condition))]
            case s.PlanCount():
                return [
                    cpp.statement(
                        "plan_count", cpp.reference(step.name), self.axis(step.length, False)
                    )
                ]
            case s.Plan():
                return [self.plan(step), *self.fill(step)]
            case s.Branch():
                then, otherwise = self.lines(step.then), self.lines(step.otherwise)
                return cpp.branch(cpp.code(step.test), then, otherwise)
            case s.ForEachItem():
                return self.for_each_item(step)

    def for_each_item(self, step: s.ForEachItem) -> list[str]:
        body = self.lines((*step.matches, *step.plans))
        if s.has_computed_dims(step.matches):  # an item's names start out unbound
            body = replace(self, only_binds=True).lines(step.matches) + body
        group = step.group
        lists = (group.inputs, group.variables, group.results if step.plans else ())
        function = "[](Call& call) {" if body else "[](Call&) {"
        opening = wrap("call.for_each_item(", [*map(self.cpp.references, lists), function], "", 2)
        return [opening, *indented(body, "  "), "});"]

    def plan(self, step: s.Plan) -> str:
        cpp, result = self.cpp, self.cpp.reference(step.name)
        match rule := step.rule:
            case r.Like():
                dtype = [cpp.code(rule.dtype)] if rule.dtype else []
                return cpp.statement("plan_like", result, cpp.reference(rule.name), *dtype)
            case r.Form():
                how = [arrangement_of(rule.arrangement)] if rule.arrangement else []
                return cpp.statement("plan", result, self.form(rule, is_input=False), *how)
        return cpp.statement("plan_none", result)

    def fill(self, step: s.Plan) -> list[str]:
        cpp, result = self.cpp, self.cpp.reference(step.name)
        match step.start:
            case None:
                return []
            case e.ValueRef(kind=e.Kind.TENSOR, name=name):
                return [cpp.statement("fill", result, cpp.reference(name))]
        return [cpp.statement("fill", result, cpp.typed(step.start, e.Kind.FLOAT))]

    def form(self, form: r.Form, is_input: bool) -> str:
        dtype, *axes = (self.axis(axis, is_input) for axis in (form.dtype, *form.axes))
        return wrap(f"form({dtype}, {{", axes, "})", indent=10)

    def axis(self, axis: r.Axis, is_input: bool) -> str:
        cpp = self.cpp
        match axis:
            case r.Wildcard():
                return "any()"
            case r.Batch():
                return "batch()"
            case r.Dynamic():
                return f"dynamic({cpp.code(axis.bound) if axis.bound else ''})"
            case e.Affine():
                return f"affine({cpp.reference(axis.variable.name)}, {axis.scale}, {axis.offset})"
            case e.Variable():
                return cpp.reference(axis.name)
        if not is_input or not r.is_computed(axis):
            return cpp.code(axis)
        return "any()" if self.only_binds else f"call.later([&] {{ return {cpp.code(axis)}; }})"
