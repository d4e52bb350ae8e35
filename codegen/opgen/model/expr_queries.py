"""Questions about checked expressions, and the parts that they split into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from opgen.model.expr_nodes import (
    NUMBERS,
    Binary,
    Capability,
    Choice,
    Comprehension,
    Constant,
    Expr,
    Grad,
    IsPresent,
    Kind,
    Local,
    Opaque,
    OpCall,
    Property,
    Reuse,
    Tangent,
    TorchCall,
    Unary,
    ValueRef,
    Variable,
    WrappedAxis,
)


def filled_like(call: TorchCall) -> ValueRef | None:
    """The tensor whose shape, dtype and device a call of `torch.zeros` or `torch.ones` takes."""
    if call.name not in ("zeros", "ones") or call.keywords != ("dtype", "device"):
        return None
    match call.arguments:
        case [
            Property(tensor=ValueRef() as model, name="shape"),
            Property(tensor=second, name="dtype"),
            Property(tensor=third, name="device"),
        ] if model == second == third:
            return model
    return None


def refuses_derivative(node: Expr) -> bool:
    return isinstance(node, Opaque) or (isinstance(node, OpCall) and bool(node.guarded))


def arguments_by_name(call: OpCall) -> dict[str, Expr]:
    count = len(call.arguments) - len(call.keywords)
    names = [*(argument.name for argument in call.callee.arguments[:count]), *call.keywords]
    return dict(zip(names, call.arguments, strict=True))


def may_be_absent(expr: Expr) -> bool:
    """Whether an expression can give None."""
    match expr:
        case ValueRef() | Grad() | Tangent() | Local():
            return expr.may_be_none
        case Choice():
            return may_be_absent(expr.then) or may_be_absent(expr.otherwise)
        case Reuse():
            return may_be_absent(expr.tensor)
        case Opaque():
            return may_be_absent(expr.result)
    return expr.kind is Kind.NONE


def outcomes(expr: Expr) -> list[Expr]:
    """What a chain of choices may come to."""
    return outcomes(expr.then) + outcomes(expr.otherwise) if isinstance(expr, Choice) else [expr]


def wrapped_axis(argument: ValueRef, tensor: str) -> Expr:
    wrapped = WrappedAxis(argument.kind, replace(argument, may_be_none=False), tensor)
    if not argument.may_be_none:
        return wrapped
    is_given = IsPresent(Kind.BOOL, argument.name)
    return Choice(argument.kind, is_given, wrapped, Constant(Kind.NONE, None))


def incoming(expr: Expr) -> tuple[str, ...]:
    """The names whose gradient or tangent an expression uses."""
    return tuple(dict.fromkeys(n.name for n in expr.walk() if isinstance(n, Grad | Tangent)))


def carriers_in(expr: Expr) -> frozenset[str]:
    """The variables of its comprehensions that hold a gradient or a tangent."""
    found: frozenset[str] = frozenset()
    for node in expr.walk():
        if isinstance(node, Comprehension):
            pairs = zip(node.variables, node.sources, strict=True)
            found |= {name for name, source in pairs if carries(source, found)}
    return found


def carries(expr: Expr, carriers: frozenset[str]) -> bool:
    """Whether an expression uses a gradient or a tangent, also through one of `carriers`."""
    has_carrier = any(isinstance(node, Local) and node.name in carriers for node in expr.walk())
    return has_carrier or bool(incoming(expr))


def callees(expr: Expr) -> tuple[str, ...]:
    """The full names of the file's ops that an expression calls."""
    return tuple(dict.fromkeys(n.callee.full_name for n in expr.walk() if isinstance(n, OpCall)))


def terms(expr: Expr) -> tuple[Expr, ...]:
    """The parts of a sum, so that one with nothing incoming can be left out."""
    if isinstance(expr, Binary) and expr.operator in ("+", "-"):
        sides = (expr.left, expr.right)
        if all(side.kind is Kind.TENSOR and incoming(side) for side in sides):
            right = terms(expr.right)
            if expr.operator == "-":
                right = tuple(Unary(Kind.TENSOR, "-", term) for term in right)
            return terms(expr.left) + right
    return (expr,)


def conjuncts(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Binary) and expr.operator == "and":
        return conjuncts(expr.left) + conjuncts(expr.right)
    return (expr,)


def is_plain_arithmetic(expr: Expr) -> bool:
    """Whether all of an expression can be computed, whichever way its parts turn out."""
    match expr:
        case Binary(operator="//" | "%" | "/" | "**", right=right):
            return isinstance(right, Constant) and is_plain_arithmetic(expr.left)
        case Binary() | Unary():
            return all(map(is_plain_arithmetic, expr.children()))
        case Property(name="numel", tensor=ValueRef()):
            return True
    return isinstance(expr, Constant | Variable | ValueRef) and expr.kind in NUMBERS


def any_of(tests: Iterable[Expr]) -> Expr:
    """A balanced tree, so that a long list is not deep."""
    listed = list(tests)
    half = len(listed) // 2
    if not half:
        return listed[0]
    return Binary(Kind.BOOL, "or", any_of(listed[:half]), any_of(listed[half:]))


def reads_capability(expr: Expr) -> bool:
    return any(isinstance(node, Capability) for node in expr.walk())


def mentions(expr: Expr) -> tuple[ValueRef | Variable, ...]:
    """The arguments and variables whose values the error of a failed condition shows."""
    found: dict[str, ValueRef | Variable] = {}
    for node in expr.walk():
        if isinstance(node, ValueRef | Variable):
            found.setdefault(node.name, node)
        elif isinstance(node, IsPresent):
            found.setdefault(node.name, ValueRef(Kind.OTHER, node.name))
    return tuple(found.values())
