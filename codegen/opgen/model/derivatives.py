"""An op's derivatives: those that are written, and those that opgen derives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opgen.model.expr import Expr, refuses_derivative
from opgen.model.position import Position
from opgen.model.schema import Value


@dataclass(frozen=True)
class Formula:
    targets: tuple[str, ...]
    expr: Expr | None  # None: not_implemented
    text: str
    position: Position
    is_open: bool = False  # whether the reference may have to stand in for an op that it calls

    @property
    def expressions(self) -> list[Expr]:
        return list(self.expr.walk()) if self.expr else []


@dataclass(frozen=True)
class DerivedTangents:
    """What the tangents of `inputs` add to those of `results`."""

    inputs: tuple[str, ...]
    results: tuple[str, ...]
    transpose_of: Formula | None = None  # or else of the reference's gradients
    is_elementwise: bool = False  # whether that formula is its own transpose


@dataclass(frozen=True)
class Autograd:
    """The derivatives that the YAML gives an op. Asking for any other raises."""

    derivatives: tuple[Formula, ...] = ()
    tangents: tuple[Formula, ...] = ()
    non_differentiable: frozenset[str] = frozenset()
    inputs: tuple[str, ...] = ()  # that can be floating, and are not non_differentiable
    results: tuple[str, ...] = ()  # likewise, and new values too
    covered_by_tangents: tuple[str, ...] = ()
    new_values: Mapping[str, Value] = field(default_factory=dict)  # by mutated argument
    by_reference: tuple[str, ...] = ()  # the inputs whose gradient is the reference's
    derived_tangents: tuple[DerivedTangents, ...] = ()
    auto: Position | None = None  # of `tangents: auto`
    is_outside: bool = False  # `derivatives: non_differentiable`

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(formula for formula in (*self.derivatives, *self.tangents) if formula.expr)

    @property
    def refuses_higher_derivatives(self) -> bool:
        return any(refuses_derivative(node) for f in self.formulas for node in f.expressions)

    @property
    def covered_by_derivatives(self) -> tuple[str, ...]:
        written = (name for f in self.derivatives if f.expr for name in f.targets)
        return (*written, *self.by_reference)

    @property
    def tangents_by_reference(self) -> tuple[str, ...]:
        """The inputs for which some tangent is the reference's."""
        found = {n for one in self.derived_tangents if not one.transpose_of for n in one.inputs}
        return tuple(name for name in self.inputs if name in found)
