"""Tensor rules: the dtype and shape that an argument must have, or that a result gets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opgen.model.expr import Constant, Expr, Kind, Variable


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
class Form:
    dtype: Expr
    axes: tuple[Axis, ...]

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


@dataclass(frozen=True)
class Zeros:
    rule: Form | Like


@dataclass(frozen=True)
class Absent:
    """`None`."""


@dataclass(frozen=True)
class Conditional:
    test: Expr
    then: Rule
    otherwise: Rule


Rule = Form | Either | Like | Zeros | Absent | Conditional


def leaves(rule: Rule) -> Iterator[Form | Like | Absent]:
    """Everything that a rule may turn out to be."""
    match rule:
        case Conditional():
            yield from leaves(rule.then)
            yield from leaves(rule.otherwise)
        case Either():
            yield from rule.forms
        case Zeros():
            yield rule.rule
        case _:
            yield rule


def forms(rule: Rule) -> Iterator[Form]:
    return (leaf for leaf in leaves(rule) if isinstance(leaf, Form))


def tests(rule: Rule) -> Iterator[Expr]:
    if isinstance(rule, Conditional):
        yield rule.test
        yield from tests(rule.then)
        yield from tests(rule.otherwise)


def expressions(rule: Rule) -> Iterator[Expr]:
    """Every expression of a rule, other than its bare variables."""
    yield from tests(rule)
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
        and not isinstance(axis, Variable | Constant)
    )


def has_computed_dims(rule: Rule) -> bool:
    return any(is_computed(axis) for form in forms(rule) for axis in form.axes)
