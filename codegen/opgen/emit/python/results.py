"""Prints the steps that plan results. Each class does one thing with a planned result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from opgen.emit.python import text
from opgen.emit.python.matches import Matches
from opgen.emit.python.rules import Context
from opgen.lowering import steps as s
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import ItemGroup


def arrangement_of(arrangement: r.Arrangement) -> str:
    return text.construct("Arrangement", [], asdict(arrangement))


@dataclass(frozen=True)
class Plans:
    context: Context
    # The rules see the arguments as they came, but `like` and `clone` as the kernel gets them.
    arranged: Mapping[str, str] = field(default_factory=dict)

    def plan(self, step: s.Plan) -> list[str]:
        raise NotImplementedError

    def plan_count(self, step: s.PlanCount) -> list[str]:
        return []

    def before_items(self, group: ItemGroup) -> list[str]:
        return []

    def lines(self, steps: Iterable[s.Step]) -> list[str]:
        return [line for step in steps for line in self.step(step)]

    def step(self, step: s.Step) -> list[str]:
        if isinstance(step, s.Plan):
            return self.plan(step)
        if isinstance(step, s.PlanCount):
            return self.plan_count(step)
        if isinstance(step, s.Branch):
            test = self.context.python.code(step.test)
            return text.branch(test, self.lines(step.then), self.lines(step.otherwise))
        assert isinstance(step, s.ForEachItem)
        inside = self.context.inside(step.group)
        if not (plans := replace(self, context=inside).lines(step.plans)):
            return []
        reads = Matches(inside, checks=False).of_item(inside.rules.matching.of_items[step.group])
        return self.before_items(step.group) + self.context.loop(step.group, reads + plans)

    def target(self, name: str) -> str:
        result = self.context.rules.scope.value(name)
        return f"{result}[{self.context.index}]" if self.context.group else result

    def source(self, name: str) -> str:
        return self.arranged.get(name) or self.context.spell(name)

    def count(self, group: ItemGroup) -> str:
        """A list that was None is empty, and the others are equally long."""
        values = self.context.rules.op.values
        sure = [name for name in group.inputs if not values[name].takes_none]
        lengths = [f"len({self.context.spell(name)})" for name in sure[:1] or group.inputs]
        return lengths[0] if len(lengths) == 1 else f"max({', '.join(lengths)})"

    def dtype(self, rule: r.Form | r.Like) -> str:
        if rule.dtype:
            return self.context.python.code(rule.dtype)
        assert isinstance(rule, r.Like)
        return f"{self.source(rule.name)}.dtype"

    def dtype_or_none(self, rule: r.Like) -> str:
        return self.context.python.code(rule.dtype) if rule.dtype else "None"

    def shape(self, name: str, rule: r.Form | r.Like) -> str:
        if isinstance(rule, r.Like):
            return f"{self.source(rule.name)}.shape"
        rules = self.context.rules
        return rules.shape_name(name) if name in rules.named_shapes else self.written_shape(rule)

    def written_shape(self, form: r.Form) -> str:
        axes = list(map(self.axis, form.axes))
        return axes[0][1:] if len(axes) == 1 and axes[0].startswith("*") else text.tupled(axes)

    def axis(self, axis: r.Axis) -> str:
        python = self.context.python
        if isinstance(axis, r.Dynamic):
            return f"Dynamic({python.code(axis.bound) if axis.bound else ''})"
        return python.spread(axis) if isinstance(axis, e.Expr) else f"*{self.context.rules.batch}"

    def arrangement(self, rule: r.Form | r.Like) -> list[str]:
        """As a last argument."""
        if isinstance(rule, r.Form) and rule.arrangement:
            return [arrangement_of(rule.arrangement)]
        return []

    def takes_strides(self, rule: r.Form | r.Like) -> bool:
        op = self.context.rules.op
        return isinstance(rule, r.Like) and not op.is_laid_out(op.values[rule.name])

    def is_like_list(self, rule: r.Form | r.Like) -> bool:
        return isinstance(rule, r.Like) and self.context.rules.op.values[rule.name].is_list

    def start(self, start: e.Expr) -> str:
        if isinstance(start, e.ValueRef) and start.kind is e.Kind.TENSOR:
            return self.source(start.name)
        return self.context.python.code(start)


class SizeChecks(Plans):
    """Whatever may fail in a result's rule does so in `check`, before a kernel has written."""

    def step(self, step: s.Step) -> list[str]:
        lines = super().step(step)
        return (
            self.context.evaluated(step.test) if isinstance(step, s.Branch) and not lines else lines
        )

    def plan_count(self, step: s.PlanCount) -> list[str]:
        return self.context.evaluated(step.length.bound)

    def plan(self, step: s.Plan) -> list[str]:
        rules, rule = self.context.rules, step.rule
        lines = [] if isinstance(rule, r.Absent) else self.context.evaluated(rule.dtype)
        if isinstance(rule, r.Form) and rules.may_fail(rule):
            shape = self.shape(step.name, rule)
            if step.name in rules.named_shapes:
                lines.append(f"{shape} = {self.written_shape(rule)}")
            lines.append(
                rules.scope.call("check_sizes", text.literal(step.name), self.dtype(rule), shape)
            )
        return lines + self.context.evaluated(step.start)


@dataclass(frozen=True)
class Allocations(Plans):
    fills: bool = True

    def before_items(self, group: ItemGroup) -> list[str]:
        results = self.context.rules.scope.values(group.results)
        return [f"{result} = [None] * {self.count(group)}" for result in results]

    def plan_count(self, step: s.PlanCount) -> list[str]:
        return [f"{self.target(step.name)} = {self.axis(step.length)}.new_size()"]

    def plan(self, step: s.Plan) -> list[str]:
        target = self.target(step.name)
        if isinstance(step.rule, r.Absent):
            return [f"{target} = None"]
        lines = [f"{target} = {self.empty(step.name, step.rule)}"]
        if step.start and self.fills:
            lines.append(text.call("fill", target, self.start(step.start)))
        return lines

    def empty(self, name: str, rule: r.Form | r.Like) -> str:
        rules = self.context.rules
        if isinstance(rule, r.Like) and self.is_like_list(rule):
            source = [text.literal(rule.name), self.source(rule.name)]
            return rules.scope.call("empty_items", *source, self.dtype_or_none(rule), rules.device)
        shape, dtype = self.shape(name, rule), self.dtype(rule)
        if isinstance(rule, r.Form) and (rule.arrangement or rule.is_dynamic):
            return text.call("empty", shape, dtype, rules.device, *self.arrangement(rule))
        options = f"dtype={dtype}", f"device={rules.device}"
        if isinstance(rule, r.Like) and self.takes_strides(rule):
            return text.call("torch.empty_like", self.source(rule.name), *options)
        return text.call("torch.empty", shape, *options)


class Conformations(Plans):
    def before_items(self, group: ItemGroup) -> list[str]:
        scope = self.context.rules.scope
        return [
            f"{result} = {scope.call('counted', text.literal(name), result, self.count(group))}"
            for name, result in zip(group.results, scope.values(group.results), strict=True)
        ]

    def plan_count(self, step: s.PlanCount) -> list[str]:
        arguments = text.literal(step.name), self.target(step.name), self.axis(step.length)
        return [self.context.rules.scope.call("within", *arguments)]

    def plan(self, step: s.Plan) -> list[str]:
        rules, rule, target = self.context.rules, step.rule, self.target(step.name)
        if isinstance(rule, r.Absent):
            return [f"{target} = None"]
        if isinstance(rule, r.Like) and (self.takes_strides(rule) or self.is_like_list(rule)):
            function = "conformed_like"
            expected = [text.literal(rule.name), self.source(rule.name), self.dtype_or_none(rule)]
        else:
            is_dynamic = isinstance(rule, r.Form) and rule.is_dynamic
            function = "conformed_dynamic" if is_dynamic else "conformed"
            expected = [self.dtype(rule), self.shape(step.name, rule)]
        arguments = [
            text.literal(step.name),
            target,
            *expected,
            rules.device,
            *self.arrangement(rule),
        ]
        return [f"{target} = {rules.scope.call(function, *arguments)}"]


class Layouts(Plans):
    """A list has none."""

    def plan(self, step: s.Plan) -> list[str]:
        rule, target = step.rule, self.target(step.name)
        if self.context.rules.op.values[step.name].is_list:
            return []
        if isinstance(rule, r.Absent):
            return [f"{target} = None"]
        arguments = [self.dtype(rule), self.shape(step.name, rule), *self.arrangement(rule)]
        if isinstance(rule, r.Like) and self.takes_strides(rule):
            arguments.append(f"like={self.source(rule.name)}")
        if step.start:
            arguments.append(f"start={self.start(step.start)}")
        return [f"{target} = {text.call('Layout', *arguments)}"]
