"""An op's lowered rules, with the names that all of its printed functions give to their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from opgen.emit.python import text
from opgen.emit.python.expressions import Expressions
from opgen.emit.python.imports import EXPRESSIONS_THAT_MAY_FAIL, names_in
from opgen.emit.python.scopes import OpScope
from opgen.lowering import steps as s
from opgen.lowering.matching import Matching, lower_matching
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import ItemGroup


class Rules:
    def __init__(self, scope: OpScope) -> None:
        self.scope, self.op = scope, scope.op
        self.steps = s.lower(self.op)
        self.matching: Matching = lower_matching(self.op, self.steps)
        self.batch, self.device = scope.local("batch"), scope.local("device")

    @cached_property
    def variables(self) -> list[str]:
        """The variables that the whole call shares, and no item binds anew."""
        of_items = {name for group in self.op.rules.item_groups for name in group.variables}
        return [name for name in self.op.rules.variables if name not in of_items]

    @cached_property
    def broadcast(self) -> list[str]:
        """The arguments that a call may have to expand, in the order of the schema."""
        names = [
            one.name for one in self.op.schema.arguments if one.name in self.matching.core_ranks
        ]
        return names if len(names) > 1 or any(self.op.values[n].is_list for n in names) else []

    @cached_property
    def named_shapes(self) -> dict[str, r.Form]:
        """The results whose shape `check` works out once, and returns."""
        plans = (
            one for one in (*self.steps.results, *self.steps.scratch) if isinstance(one, s.Plan)
        )
        forms = {plan.name: plan.rule for plan in plans if isinstance(plan.rule, r.Form)}
        return {name: form for name, form in forms.items() if self.may_fail(form)}

    def may_fail(self, form: r.Form) -> bool:
        """Whether a result's sizes may be negative, or have no value."""
        parts = (axis.bound if isinstance(axis, r.Dynamic) else axis for axis in form.axes)
        return not all(self._is_size(part) for part in parts if isinstance(part, e.Expr))

    def _is_size(self, expr: e.Expr) -> bool:
        match expr:
            case e.Variable():
                return expr.name not in self.matching.unsure
            case e.Constant(value=int(number)):
                return number >= 0
            case e.Property(name="shape" | "numel", tensor=e.ValueRef(name=name)):
                return (
                    not self.op.values[name].has_optional_items
                    and not self.op.values[name].takes_none
                )
            case e.Length(sequence=sequence):
                return self._is_size(sequence) or isinstance(sequence, e.ValueRef)
            case e.Binary(operator="+" | "*" | "min" | "max"):
                return self._is_size(expr.left) and self._is_size(expr.right)
        return False

    def shape_name(self, result: str) -> str:
        return self.scope.local("{}_shape", result)

    def checked(self, spell: Callable[[str], str]) -> list[str]:
        """What `check` returns. `spell` gives the name of an argument that has been expanded."""
        expanded = (name for name in self.broadcast if not self.op.values[name].is_mutated)
        return [
            self.device,
            *map(spell, expanded),
            *self.scope.values(self.variables),
            *([self.batch] if self.matching.core_ranks else []),
            *map(self.shape_name, self.named_shapes),
        ]

    def call_of_check(self, spell: Callable[[str], str]) -> str:
        call = text.call(self.scope.function("check"), *self.scope.arguments)
        return f"{text.one_or_several(self.checked(spell))} = {call}"

    @property
    def context(self) -> Context:
        return Context(self)


@dataclass(frozen=True)
class Context:
    """Where code stands: in the loop over a group's items, or outside."""

    rules: Rules
    group: ItemGroup | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)

    def spell(self, name: str) -> str:
        if self.group and name in self.group.inputs:
            return self.rules.scope.local("{}_item", name)
        return self.renamed.get(name) or self.rules.scope.value(name)

    @property
    def python(self) -> Expressions:
        op, unsure = self.rules.op, set(self.rules.matching.unsure)
        for name in self.group.inputs if self.group else ():
            if op.values[name].takes_none or op.values[name].has_optional_items:
                unsure.add(name)
        return Expressions(op, self.rules.scope.constant, self.spell, unsure, self.rules.device)

    @property
    def index(self) -> str:
        return self.rules.scope.local("index")

    def label(self, name: str) -> str:
        """The code for a tensor's label."""
        is_item = self.group and name in (*self.group.inputs, *self.group.results)
        return f'f"{name}[{{{self.index}}}]"' if is_item else text.literal(name)

    def evaluated(self, expr: e.Expr | None) -> list[str]:
        """A statement that raises if the expression has no value, or none if it always has one."""
        code = self.python.code(expr) if expr else ""
        return [code] if names_in(code) & EXPRESSIONS_THAT_MAY_FAIL else []

    def inside(self, group: ItemGroup) -> Context:
        return replace(self, group=group)

    def loop(self, group: ItemGroup, body: Iterable[str]) -> list[str]:
        items = [self.index, *map(self.inside(group).spell, group.inputs)]
        lists = text.mapping({name: self.spell(name) for name in group.inputs})
        opening = f"for {', '.join(items)} in {self.rules.scope.call('items_of', lists)}"
        return text.block(opening, list(body) or ["pass"])
