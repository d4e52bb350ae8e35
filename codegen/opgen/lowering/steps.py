"""An op's rules as the steps of a call. The Python and the C++ are both printed from these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import ItemGroup, Op


@dataclass(frozen=True)
class Match:
    """An input must have one of these forms, which binds their names. With none, it is None."""

    name: str
    forms: tuple[r.Form, ...]


@dataclass(frozen=True)
class Evaluate:
    """The expression raises if the call is wrong, as for an axis that is out of range."""

    expr: e.Expr


@dataclass(frozen=True)
class Require:
    part: e.Expr  # of the condition, between its `and`s
    condition: r.Condition


@dataclass(frozen=True)
class Plan:
    """What a result, or scratch, is."""

    name: str
    rule: r.Form | r.Like | r.Absent
    start: e.Expr | None = None  # a number, or the argument to copy


@dataclass(frozen=True)
class PlanCount:
    """A `SymInt` result depends on the data."""

    name: str
    length: r.Dynamic


@dataclass(frozen=True)
class Branch:
    test: e.Expr
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


@dataclass(frozen=True)
class ForEachItem:
    """The steps run once for each item. The group's lists then stand for that item."""

    group: ItemGroup
    matches: tuple[Step, ...]
    plans: tuple[Step, ...] = ()


Step = Match | Evaluate | Require | Plan | PlanCount | Branch | ForEachItem


@dataclass(frozen=True)
class CallSteps:
    """In the order that they run. A computed dim of an input is matched after `require`."""

    bind: tuple[Step, ...]
    require: tuple[Step, ...]
    results: tuple[Step, ...]
    scratch: tuple[Step, ...]


def lower(op: Op) -> CallSteps:
    rules = op.rules
    bind = _matches(op, (name for name, entry in rules.inputs.items() if not entry.is_each))
    results = _plans(op, (name for name, entry in rules.results.items() if not entry.is_each))
    for group in rules.item_groups:
        ruled = (name for name in group.inputs if name in rules.inputs)
        matches = _matches(op, (name for name in ruled if rules.inputs[name].is_each))
        bind += (ForEachItem(group, matches),)
        if group.results:
            results += (ForEachItem(group, matches, _plans(op, group.results)),)
    return CallSteps(bind, tuple(_requirements(op)), results, _plans(op, rules.scratch))


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from walk((*step.then, *step.otherwise))
        elif isinstance(step, ForEachItem):
            yield from walk((*step.matches, *step.plans))


def has_computed_dims(steps: Iterable[Step]) -> bool:
    forms = (form for step in walk(steps) if isinstance(step, Match) for form in step.forms)
    return any(map(r.has_computed_dims, forms))


def _matches(op: Op, names: Iterable[str]) -> tuple[Step, ...]:
    def match(name: str, rule: r.Rule) -> Step:
        return Match(name, tuple(r.forms(rule)))

    steps = []
    for name in names:
        step = _branches(name, op.rules.inputs[name].rule, match)
        steps.append(_if_given(name, step) if op.skips_rule_if_none(name) else step)
    return tuple(steps)


def _requirements(op: Op) -> Iterator[Step]:
    for name, tensor in op.rules.axes.items():
        value = op.schema.values[name]
        step = Evaluate(e.wrapped_axis(e.ValueRef(e.kind_of(value), name), tensor))
        yield _if_given(name, step) if value.is_optional else step
    for condition in op.rules.require:
        for part in e.conjuncts(condition.expr):
            yield Require(part, condition)


def _plans(op: Op, names: Iterable[str]) -> tuple[Step, ...]:
    def plan(name: str, rule: r.Rule) -> Step:
        if isinstance(rule, r.Count):
            return PlanCount(name, rule.length)
        if isinstance(rule, r.Filled):
            return Plan(name, rule.rule, rule.value)
        assert isinstance(rule, r.Form | r.Like | r.Absent)
        return Plan(name, rule)

    entries = {**op.rules.results, **op.rules.scratch}
    return tuple(_branches(name, entries[name].rule, plan) for name in names)


def _branches(name: str, rule: r.Rule, leaf: Callable[[str, r.Rule], Step]) -> Step:
    if not isinstance(rule, r.Conditional):
        return leaf(name, rule)
    then, otherwise = (_branches(name, side, leaf) for side in (rule.then, rule.otherwise))
    return Branch(rule.test, (then,), (otherwise,))


def _if_given(name: str, step: Step) -> Step:
    return Branch(e.IsPresent(e.Kind.BOOL, name), (step,))
