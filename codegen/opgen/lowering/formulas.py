"""What a formula in Python is given: the tensors that are saved for it, and all else."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from opgen.lowering.reuse import reused_in
from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.formula_uses import guarded_terms, uses
from opgen.model.project import Op, Project


@dataclass(frozen=True)
class Term:
    expr: e.Expr
    guards: tuple[str, ...]  # the incoming values of which one must be there; none if it counts
    sure: str  # the incoming value that is then known to be there, if any


@dataclass(frozen=True)
class Reads:
    """Names, in the order of `op.formula_values`."""

    tensors: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()  # the tensors of which the metadata is read
    others: tuple[str, ...] = ()  # the values that are no tensors
    dims: bool = False
    edges: tuple[str, ...] = ()  # those of `tensors` of which only the history is needed


def terms_of(op: Op, formula: Formula) -> list[Term]:
    assert formula.expr is not None
    terms = guarded_terms(op, formula)
    if len(formula.targets) == 1 and not any(guards for _, guards in terms):
        terms = [(formula.expr, ())]
    found = []
    for expr, guards in terms:
        # A node runs only if something is incoming, and an unguarded term names all that may be.
        first, *others = e.incoming(expr) or ("",)
        is_sure = first and not others and not op.formula_values[first].is_list
        found.append(Term(expr, guards, first if is_sure else ""))
    return found


def reads_of(op: Op, formula: Formula) -> Reads:
    used, values = uses(op, formula), op.formula_values
    shapes, others = set(used.shapes), set()
    for node in formula.expressions:
        match node:
            case e.IsPresent(name=name) | e.Length(sequence=e.ValueRef(name=name)):
                if not values[name].holds_tensors:
                    others.add(name)
                elif name not in used.tensors:  # its metadata is None, or a list, just as it is
                    shapes.add(name)
            case e.ValueRef(name=name) if not values[name].holds_tensors:
                others.add(name)
    for term in terms_of(op, formula):  # what isn't incoming becomes zeros
        shapes.update(name for name in e.incoming(term.expr) if name != term.sure)
    if formula.is_open:
        others.update(reads_of_reference(op).others)
    return Reads(used.tensors, _in_order(op, shapes), _in_order(op, others), used.dims, used.edges)


def reads_of_reference(op: Op) -> Reads:
    tensors = tuple(argument.name for argument in op.schema.tensor_arguments)
    others = tuple(one.name for one in op.schema.arguments if not one.holds_tensors)
    return Reads(tensors, (), others)


def _in_order(op: Op, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in op.formula_values if name in names)


@dataclass(frozen=True)
class Gradient:
    """One part of a backward. With no formula, it is the reference's."""

    targets: tuple[str, ...]
    formula: Formula | None
    reads: Reads


def gradients_of(op: Op) -> list[Gradient]:
    written = (formula for formula in op.autograd.derivatives if formula.expr)
    found = [Gradient(formula.targets, formula, reads_of(op, formula)) for formula in written]
    if op.autograd.by_reference:
        found.append(Gradient(op.autograd.by_reference, None, reads_of_reference(op)))
    # A formula can write over a tensor only once the others have read it.
    return sorted(found, key=lambda one: bool(one.formula and reused_in(one.formula)))


def read_by_tangents(op: Op) -> tuple[str, ...]:
    """The tensors whose values some tangent needs."""
    formulas = [formula for formula in op.autograd.tangents if formula.expr]
    read: set[str] = set()
    for derived in op.autograd.derived_tangents:
        if derived.transpose_of:
            formulas.append(derived.transpose_of)
        else:
            read.update(reads_of_reference(op).tensors)
    return _in_order(op, read.union(*(uses(op, formula).tensors for formula in formulas)))


def adjoint_callees(project: Project) -> set[str]:
    """The full names of the ops whose backward formula is another op's tangent."""
    formulas = (formula for op in project.ops for formula in op.autograd.tangents)
    return {one.expr.call.callee.full_name for one in formulas if isinstance(one.expr, e.Adjoint)}
