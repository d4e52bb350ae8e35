"""Breaks each Match down to reading and comparing single dims, for straight-line code.

The C++ runtime looks up at each call whether a name is bound. Here that is worked out beforehand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from opgen.lowering import steps as s
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import ItemGroup, Op
from opgen.model.testing import BATCH

T = TypeVar("T")


@dataclass(frozen=True)
class Count:
    """A number of dims: some single ones, and those of each list."""

    singles: int = 0
    lists: tuple[e.Expr, ...] = ()


@dataclass(frozen=True)
class DTypeOf:
    pass


@dataclass(frozen=True)
class DimAt:
    """The dim that has `count` before it, or that is the first of the last `count`."""

    count: Count
    is_from_end: bool = False


@dataclass(frozen=True)
class DimsBetween:
    before: Count
    after: Count


Part = DTypeOf | DimAt | DimsBetween  # of the tensor that is being matched


class State(Enum):
    UNBOUND = auto()
    BOUND = auto()
    UNKNOWN = auto()  # it depends on the call


@dataclass(frozen=True)
class CheckRank:
    count: Count
    is_open: bool  # whether there may be more dims


@dataclass(frozen=True)
class Bind:
    """Read a variable from a part, or compare the two. A dim is `scale * variable + offset`."""

    variable: e.Variable
    part: Part
    state: State
    source: str  # the argument that bound it, if that is always the same
    scale: int = 1
    offset: int = 0
    is_affine: bool = False


@dataclass(frozen=True)
class Expect:
    """A part must equal an expression. A list of integers stands for the dims from `part` on."""

    part: DTypeOf | DimAt
    expr: e.Expr


@dataclass(frozen=True)
class JoinBatch:
    core: Count  # the dims after `...`
    is_first: bool


Test = CheckRank | Bind | Expect | JoinBatch


@dataclass(frozen=True)
class Fit:
    form: r.Form
    tests: tuple[Test, ...]


@dataclass(frozen=True)
class MatchTensor:
    """The first form that fits is taken. With no forms, the argument must be None."""

    name: str
    fits: tuple[Fit, ...]
    may_be_none: bool = False  # which is then an error
    is_list: bool = False  # whose items are matched in turn
    is_final: bool = True  # whether computed dims are known


@dataclass(frozen=True)
class Branch:
    test: e.Expr
    then: tuple[Line, ...]
    otherwise: tuple[Line, ...]


@dataclass(frozen=True)
class ForEachItem:
    group: ItemGroup
    body: tuple[Line, ...]


Line = MatchTensor | Branch | ForEachItem


@dataclass(frozen=True)
class Matching:
    first: tuple[Line, ...]
    second: tuple[Line, ...]  # after `require`, for computed dims
    of_items: Mapping[ItemGroup, tuple[Line, ...]]  # which binds one item's names once more
    unsure: frozenset[str]  # the variables that a call may leave unbound where they are used
    tracked: frozenset[str]  # those that one argument or another may bind
    core_ranks: Mapping[str, int | None]  # of each input with `...`; None if it varies


def lower_matching(op: Op, steps: s.CallSteps) -> Matching:
    matcher = _Matcher(op)
    first = matcher.lines(steps.bind)
    # `check` returns every variable, and conditions may use any.
    of_items = {name for group in op.rules.item_groups for name in group.variables}
    matcher.use(name for name in [*op.rules.variables, BATCH] if name not in of_items)
    matcher.knows_computed_dims = True
    second = matcher.again(steps.bind)
    loops = (step for step in steps.results if isinstance(step, s.ForEachItem))
    again = {loop.group: matcher.of_item(loop) for loop in loops}
    unsure, tracked = frozenset(matcher.unsure), frozenset(matcher.tracked)
    return Matching(first, second, again, unsure, tracked, dict(_core_ranks(op)))


def _core_ranks(op: Op) -> Iterator[tuple[str, int | None]]:
    for name, entry in op.rules.inputs.items():
        forms = list(r.forms(entry.rule))
        if any(form.broadcasts for form in forms):
            is_fixed = all(f.broadcasts and all(map(r.is_single, f.axes[1:])) for f in forms)
            ranks = {len(form.axes) - 1 for form in forms}
            yield name, ranks.pop() if is_fixed and len(ranks) == 1 else None


# For each variable, and for the batch, the arguments that may have bound it. A call on which none
# has is counted as the argument _NONE.
_Sources = dict[str, frozenset[str]]
_NONE = "<none>"
_UNBOUND = frozenset([_NONE])


def _merged(*alternatives: _Sources) -> _Sources:
    names = {name for sources in alternatives for name in sources}
    return {n: frozenset().union(*(one.get(n, _UNBOUND) for one in alternatives)) for n in names}


@dataclass
class _Matcher:
    op: Op
    knows_computed_dims: bool = False
    sources: _Sources = field(default_factory=dict)
    unsure: set[str] = field(default_factory=set)
    tracked: set[str] = field(default_factory=set)

    def lines(self, steps: Iterable[s.Step]) -> tuple[Line, ...]:
        return tuple(map(self.line, steps))

    def line(self, step: s.Step) -> Line:
        if isinstance(step, s.Match):
            return self.match(step)
        if isinstance(step, s.ForEachItem):
            return ForEachItem(step.group, self.in_a_loop(partial(self.of_item, step)))
        assert isinstance(step, s.Branch)
        self.evaluate(step.test)
        before = dict(self.sources)
        then = self.lines(step.then)
        after_then, self.sources = self.sources, before
        otherwise = self.lines(step.otherwise)
        self.sources = _merged(after_then, self.sources)
        return Branch(step.test, then, otherwise)

    def again(self, steps: Iterable[s.Step]) -> tuple[Line, ...]:
        """Lower again only the steps that have a computed dim."""
        return tuple(self.line(step) for step in steps if s.has_computed_dims([step]))

    def in_a_loop(self, lower_body: Callable[[], T]) -> T:
        """A loop may have no turns, and a later turn finds bound what an earlier one has bound."""
        before = dict(self.sources)
        lower_body()  # only to learn what a turn binds
        self.sources = _merged(before, self.sources)
        body = lower_body()
        self.sources = _merged(before, self.sources)
        return body

    def of_item(self, step: s.ForEachItem) -> tuple[Line, ...]:
        knew, self.knows_computed_dims = self.knows_computed_dims, False
        self.sources |= dict.fromkeys(step.group.variables, _UNBOUND)
        body = self.lines(step.matches)
        self.use(step.group.variables)
        self.knows_computed_dims = knew
        return body + self.again(step.matches) if knew else body

    def match(self, step: s.Match) -> MatchTensor:
        value, entry = self.op.schema.values[step.name], self.op.rules.inputs[step.name]
        is_list = value.is_list and not entry.is_each
        fits = self.in_a_loop(partial(self.fits, step)) if is_list else self.fits(step)
        may_be_none = value.is_optional and not self.op.skips_rule_if_none(step.name)
        is_final = self.knows_computed_dims or not s.has_computed_dims([step])
        return MatchTensor(step.name, fits, may_be_none, is_list, is_final)

    def fits(self, step: s.Match) -> tuple[Fit, ...]:
        before, fits, outcomes = self.sources, [], []
        for form in step.forms:
            self.sources = dict(before)
            tests = tuple(self.tests(step.name, form))
            if self.knows_computed_dims and len(step.forms) == 1:  # all else has been checked
                tests = tuple(t for t in tests if isinstance(t, Expect) and r.is_computed(t.expr))
            fits.append(Fit(form, tests))
            outcomes.append(self.sources)
        self.sources = _merged(*outcomes) if outcomes else before
        return tuple(fits)

    def tests(self, name: str, form: r.Form) -> Iterator[Test]:
        axes = form.axes
        open_at = next((i for i, axis in enumerate(axes) if _is_open(axis)), len(axes))
        for axis in axes:
            if isinstance(axis, e.Expr) and axis.kind is e.Kind.INTS and not _is_open(axis):
                self.evaluate(axis)
        yield CheckRank(_count(axes[:open_at] + axes[open_at + 1 :]), open_at < len(axes))
        yield self.test(name, DTypeOf(), form.dtype)
        for index, axis in enumerate(axes):
            if not isinstance(axis, e.Expr):
                continue
            if index == open_at:
                assert isinstance(axis, e.Variable)
                dims = DimsBetween(_count(axes[:index]), _count(axes[index + 1 :]))
                yield self.bind(name, dims, axis)
            elif self.knows_computed_dims or not r.is_computed(axis):
                is_from_end = index > open_at
                count = _count(axes[index:] if is_from_end else axes[:index])
                yield self.test(name, DimAt(count, is_from_end), axis)
        if form.broadcasts:
            state = self.state(BATCH)
            self.use([BATCH] if state is State.UNKNOWN else [])
            yield JoinBatch(_count(axes[1:]), is_first=state is State.UNBOUND)
            self.sources[BATCH] = frozenset([name])

    def test(self, name: str, part: DTypeOf | DimAt, expr: e.Expr) -> Bind | Expect:
        if isinstance(expr, e.Variable):
            return self.bind(name, part, expr)
        if isinstance(expr, e.Affine):
            bind = self.bind(name, part, expr.variable)
            return replace(bind, scale=expr.scale, offset=expr.offset, is_affine=True)
        self.evaluate(expr)
        return Expect(part, expr)

    def bind(self, name: str, part: Part, variable: e.Variable) -> Bind:
        state = self.state(variable.name)
        others = self.sources.get(variable.name, _UNBOUND) - _UNBOUND
        if state is State.UNKNOWN:
            self.unsure.add(variable.name)
        if len(others) > 1 and variable.kind is not e.Kind.INTS:  # a group's error names no source
            self.tracked.add(variable.name)
        self.sources[variable.name] = others if state is State.BOUND else others | {name}
        return Bind(variable, part, state, min(others) if len(others) == 1 else "")

    def state(self, name: str) -> State:
        sources = self.sources.get(name, _UNBOUND)
        if sources == _UNBOUND:
            return State.UNBOUND
        return State.UNKNOWN if _NONE in sources else State.BOUND

    def evaluate(self, expr: e.Expr) -> None:
        self.use(node.name for node in expr.walk() if isinstance(node, e.Variable))

    def use(self, names: Iterable[str]) -> None:
        self.unsure.update(name for name in names if self.state(name) is not State.BOUND)


def _is_open(axis: r.Axis) -> bool:
    return axis == r.Batch() or (isinstance(axis, e.Variable) and axis.kind is e.Kind.INTS)


def _count(axes: tuple[r.Axis, ...]) -> Count:
    lists = tuple(axis for axis in axes if isinstance(axis, e.Expr) and not r.is_single(axis))
    return Count(len(axes) - len(lists), lists)
