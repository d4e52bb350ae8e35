"""What a formula needs to have kept from the call."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr
from opgen.model.project import Op


@dataclass(frozen=True)
class Uses:
    tensors: tuple[str, ...]
    shapes: tuple[str, ...]
    dims: bool
    edges: tuple[str, ...] = ()  # those of `tensors` of which only the history is needed


def uses(op: Op, formula: Formula) -> Uses:
    values, results = op.formula_values, op.autograd.results
    tensors: set[str] = set()
    shapes: set[str] = set()
    edges: set[str] = set()

    def visit(expr: Expr) -> None:
        match expr:
            case e.Property(tensor=e.ValueRef(name=name)) | e.Shapes(name=name):
                shapes.add(name)
                return
            case e.WrappedAxis():
                shapes.add(expr.tensor)
            case e.Length(sequence=e.ValueRef()):
                return
            case e.ValueRef() if values[expr.name].holds_tensors:
                tensors.add(expr.name)
            case e.Opaque():
                edges.update(op.autograd.inputs)  # along which a higher derivative is refused
        for child in expr.children():
            visit(child)

    assert formula.expr is not None
    visit(formula.expr)
    if len(results) > 1 or any(values[name].is_list for name in results):
        # An absent gradient may have to become zeros, and so may a sum without terms.
        shapes.update(e.incoming(formula.expr), formula.targets)
    if formula.is_open:
        shapes.update(formula.targets)
        tensors.update(argument.name for argument in op.schema.tensor_arguments)
    return Uses(
        tuple(name for name in values if name in tensors | edges),
        tuple(name for name in values if name in shapes),
        any(isinstance(node, e.Variable) for node in formula.expr.walk()),
        tuple(name for name in values if name in edges - tensors),
    )


def guarded_terms(op: Op, formula: Formula) -> list[tuple[Expr, tuple[str, ...]]]:
    """Each term, with the incoming values of which one must be there; none if it always counts."""
    assert formula.expr is not None
    autograd = op.autograd
    every = autograd.results if formula in autograd.derivatives else autograd.covered_by_tangents
    found = ((term, e.incoming(term)) for term in e.terms(formula.expr))
    return [(term, names if len(names) < len(every) else ()) for term, names in found]
