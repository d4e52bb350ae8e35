"""Where `reuse(t)` may be `t` itself, as far as the formulas can tell."""

from __future__ import annotations

from typing import NamedTuple

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.project import Op


class Source(NamedTuple):
    """A value of the call, or its incoming gradient."""

    name: str
    is_gradient: bool


def source_of(reuse: e.Reuse) -> Source:
    tensor = reuse.tensor.result if isinstance(reuse.tensor, e.Opaque) else reuse.tensor
    assert isinstance(tensor, e.ValueRef | e.Grad)
    return Source(tensor.name, isinstance(tensor, e.Grad))


def reused_in(formula: Formula) -> list[Source]:
    nodes = (node for node in formula.expressions if isinstance(node, e.Reuse))
    return list(dict.fromkeys(map(source_of, nodes)))


def may_write_over(op: Op, formula: Formula) -> list[Source]:
    """The nodes of other ops hold their tensors in ways that can't be told from a user's."""
    if formula.expr is None or formula.is_open or op.schema.mutated or op.schema.has_tensor_lists:
        return []
    return [source for source in reused_in(formula) if count_reads(formula.expr, source) == 1]


def count_reads(expr: e.Expr, source: Source) -> int:
    """The most times that one run of an expression reads those values. Two stands for many."""
    match expr:
        case e.ValueRef() | e.Grad():
            return int(Source(expr.name, isinstance(expr, e.Grad)) == source)
        case e.Property(tensor=e.ValueRef()):
            return 0
        case e.Choice():
            sides = (count_reads(side, source) for side in (expr.then, expr.otherwise))
            return count_reads(expr.test, source) + max(sides)
    count = sum(count_reads(child, source) for child in expr.children())
    return 2 * count if isinstance(expr, e.Comprehension) else count
