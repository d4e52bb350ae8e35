"""Tensor rules: the dtype and shape that an argument must have, or that a result gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from opgen.model.expr import Affine, Constant, Expr, Kind, Variable


@dataclass(frozen=True)
class Wildcard:
    """`_`: one dim of any size."""


@dataclass(frozen=True)
class Batch:
    """`...`: leading dims that broadcast."""


@dataclass(frozen=True)
class Dynamic:
    """A length that depends on the data."""

    bound: Expr | None


# A Variable binds, or must agree. Any other Expr is computed: one dim, or several if it is INTS.
Axis = Wildcard | Batch | Dynamic | Expr


@dataclass(frozen=True)
class Arrangement:
    """How a tensor lies in memory. The default, which is false, is contiguous."""

    order: tuple[int, ...] = ()  # of the dims, outermost first
    is_rows: bool = False  # whether only the innermost stride is fixed
    alignment: int = 0  # in bytes, of each innermost run

    def __bool__(self) -> bool:
        return self != Arrangement()


@dataclass(frozen=True)
class Form:
    dtype: Expr
    axes: tuple[Axis, ...]
    arrangement: Arrangement = Arrangement()

    @property
    def variables(self) -> list[Variable]:
        """The variables that this form binds, if it is an input's."""
        parts = (p.variable if isinstance(p, Affine) else p for p in (self.dtype, *self.axes))
        return [part for part in parts if isinstance(part, Variable)]

    @property
    def broadcasts(self) -> bool:
        return Batch() in self.axes

    @property
    def is_dynamic(self) -> bool:
        return any(isinstance(axis, Dynamic) for axis in self.axes)


@dataclass(frozen=True)
class Either:
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Like:
    name: str
    dtype: Expr | None = None


@dataclass(frozen=True)
class Filled:
    rule: Form | Like
    value: Expr  # a number, or the argument to copy


@dataclass(frozen=True)
class Absent:
    """`None`."""


@dataclass(frozen=True)
class Count:
    """`dynamic(N)` for a `SymInt` result."""

    length: Dynamic


@dataclass(frozen=True)
class Conditional:
    test: Expr
    then: Rule
    otherwise: Rule


Rule = Form | Either | Like | Filled | Absent | Count | Conditional


@dataclass(frozen=True)
class Condition:
    expr: Expr
    text: str
    message: str = ""


def leaves(rule: Rule) -> Iterator[Form | Like | Absent | Count]:
    """Everything that a rule may turn out to be."""
    match rule:
        case Conditional():
            yield from leaves(rule.then)
            yield from leaves(rule.otherwise)
        case Either():
            yield from rule.forms
        case Filled():
            yield rule.rule
        case _:
            yield rule


def forms(rule: Rule) -> Iterator[Form]:
    return (leaf for leaf in leaves(rule) if isinstance(leaf, Form))


def branches(rule: Rule) -> Iterator[Rule]:
    if isinstance(rule, Conditional):
        yield from branches(rule.then)
        yield from branches(rule.otherwise)
    else:
        yield rule


def map_leaves(rule: Rule, change: Callable[[Form | Like], Any]) -> Rule:
    match rule:
        case Conditional():
            sides = (map_leaves(side, change) for side in (rule.then, rule.otherwise))
            return Conditional(rule.test, *sides)
        case Either():
            return Either(tuple(map(change, rule.forms)))
        case Filled():
            return Filled(change(rule.rule), rule.value)
        case Absent() | Count():
            return rule
    changed: Rule = change(rule)
    return changed


def is_single(axis: Axis) -> bool:
    return axis != Batch() and not (isinstance(axis, Expr) and axis.kind is Kind.INTS)


def tests(rule: Rule) -> Iterator[Expr]:
    if isinstance(rule, Conditional):
        yield rule.test
        yield from tests(rule.then)
        yield from tests(rule.otherwise)


def expressions(rule: Rule) -> Iterator[Expr]:
    """Every expression of a rule, other than its bare variables."""
    yield from tests(rule)
    if isinstance(rule, Count) and rule.length.bound:
        yield rule.length.bound
    yield from (branch.value for branch in branches(rule) if isinstance(branch, Filled))
    yield from (leaf.dtype for leaf in leaves(rule) if isinstance(leaf, Like) and leaf.dtype)
    for form in forms(rule):
        for part in (form.dtype, *form.axes):
            if isinstance(part, Dynamic) and part.bound:
                yield part.bound
            elif isinstance(part, Expr) and not isinstance(part, Variable):
                yield part


def is_computed(axis: Axis) -> bool:
    """Whether a dim must wait for `require`, which may be all that keeps a divisor from zero."""
    return (
        isinstance(axis, Expr)
        and axis.kind is Kind.INT
        and not isinstance(axis, Variable | Constant | Affine)
    )


def has_computed_dims(rule: Rule) -> bool:
    return any(is_computed(axis) for form in forms(rule) for axis in form.axes)
