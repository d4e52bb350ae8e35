"""Decides which ops, formulas and calls may take the C++ fast path."""

from __future__ import annotations

from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr, Kind
from opgen.model.project import Op, Project

_EXACT_BITS = 53  # an integer of this many bits is the same in Python, int64_t and double
_LEAF_BITS = range(24, 9, -1)  # how large sizes and integer arguments may be, from most to least


class NeedsPython(Exception):
    """C++ might not give what Python does. The message completes "the formula ..."."""


def why_no_fast_path(project: Project, op: Op) -> str:
    if not project.target.has_fast_path:
        return f"abi: {project.target.name}"
    return "" if op.cpp_kernels else "no C++ kernel"


def check_can_be_fast(op: Op, formula: Formula) -> None:
    if op.schema.mutated:
        _check_write(op, formula)
    if op.schema.flags:
        raise NeedsPython("depends on `needs_grad` in the forward pass")
    if any(isinstance(node, e.Reuse) for node in formula.expressions):
        raise NeedsPython("has `reuse`")
    if formula.is_open:
        raise NeedsPython("may need the reference, for an op that it calls")
    if any(isinstance(node, e.Comprehension) for node in formula.expressions):
        raise NeedsPython("has a comprehension")
    mentioned = (node.name for node in formula.expressions if isinstance(node, e.ValueRef))
    values = op.formula_values
    for name in (*formula.targets, *op.autograd.results, *mentioned):
        if values[name].is_list and values[name].holds_tensors:
            raise NeedsPython(f"depends on the list {name}")


def _check_write(op: Op, formula: Formula) -> None:
    (first, *others), autograd = op.schema.mutated, op.autograd
    new = autograd.new_values[first.name].name
    if others or first.is_list or first.is_optional or new not in autograd.results:
        raise NeedsPython("is not for a write to one differentiable tensor")
    if any(isinstance(node, e.ValueRef) and node.name == new for node in formula.expressions):
        raise NeedsPython(f"uses {new}")


def integer_limit(op: Op, formula: Formula) -> int:
    """Python's integers never overflow, so C++ gets only the calls in which they stay small."""
    integers = [
        part
        for node in formula.expressions
        if isinstance(node, e.Unary | e.Binary) and node.kind is not Kind.TENSOR
        for part in (node, *node.children())
        if part.kind is Kind.INT
    ]
    for leaf_bits in (63, *_LEAF_BITS):
        if all(_bits(op, integer, leaf_bits) <= _EXACT_BITS for integer in integers):
            return 2**leaf_bits if leaf_bits in _LEAF_BITS else 0
    raise NeedsPython("has integer arithmetic that may overflow")


def _bits(op: Op, expr: Expr, leaf_bits: int) -> int:
    """The most that an integer expression can take."""

    def bits(part: Expr) -> int:
        return _bits(op, part, leaf_bits)

    match expr:
        case e.Constant(value=int(value)):
            return value.bit_length()
        case e.Unary(operator="sum"):
            return bits(expr.operand) + 16
        case e.Unary(operator="prod"):
            return 63
        case e.Unary(operator="itemsize") | e.WrappedAxis():
            return 8
        case e.Unary():
            return bits(expr.operand)
        case e.Binary(operator="*"):
            return bits(expr.left) + bits(expr.right)
        case e.Binary(operator="**", right=e.Constant(value=int(exponent))):
            return max(bits(expr.left) * exponent, 1)
        case e.Binary():
            return max(bits(expr.left), bits(expr.right)) + 1
        case e.Choice():
            return max(bits(expr.then), bits(expr.otherwise))
        case e.Length():
            return 32
        case e.Item(sequence=whole) | e.Slice(sequence=whole):
            return bits(whole)
        case e.Property(name="shape" | "numel", tensor=e.ValueRef() as tensor):
            return bits(tensor)
        case e.ValueRef() if op.schema.values[expr.name] in op.schema.arguments:
            return leaf_bits
    return leaf_bits if isinstance(expr, e.Variable) else 63
