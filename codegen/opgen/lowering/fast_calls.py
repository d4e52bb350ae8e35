"""The torch functions and methods that a formula can call from C++.

Each row is tested against Python's own function. A call that fits no row runs in Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from opgen.model import expr as e
from opgen.model.expr import NUMBERS, Expr, Kind


class Takes(Enum):
    TENSOR = auto()
    NUMBER = auto()
    INTEGER = auto()
    DIMS = auto()  # a list, or one integer
    SHAPE = auto()  # a list; a method also takes its items one by one
    FLAG = auto()
    DTYPE = auto()
    DEVICE = auto()


_KINDS = {
    Takes.TENSOR: (Kind.TENSOR,), Takes.NUMBER: (*NUMBERS, Kind.BOOL), Takes.INTEGER: (Kind.INT,),
    Takes.DIMS: (Kind.INT, Kind.INTS), Takes.SHAPE: (Kind.INTS,), Takes.FLAG: (Kind.BOOL,),
    Takes.DTYPE: (Kind.DTYPE,), Takes.DEVICE: (Kind.DEVICE,),
}  # fmt: skip
KEYWORDS = ("dim", "keepdim", "dtype", "device")  # the parameters that may be given by name


@dataclass(frozen=True)
class FastCall:
    name: str
    parameters: Mapping[str, Takes]
    owners: tuple[str, ...] = (e.METHOD, "torch")
    cpp: str = ""  # a format for the arguments; by default, the first one's method of this name
    keyword_only: tuple[str, ...] = field(default=(), kw_only=True)


def _rows() -> Iterator[FastCall]:
    method, function, x = (e.METHOD,), ("torch",), {"input": Takes.TENSOR}
    for name in (
        "abs", "neg", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "sinh",
        "cosh", "tanh", "sigmoid", "erf", "reciprocal", "square", "sign", "sgn", "relu", "conj",
        "clone", "detach", "t", "logical_not", "bitwise_not", "sum", "mean", "squeeze",
    ):  # fmt: skip
        yield FastCall(name, x)
    yield FastCall("contiguous", x, method)
    for name in ("mT", "mH"):
        yield FastCall(name, x, (e.ATTRIBUTE,))

    for name in (
        "add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "clamp_min", "clamp_max",
        "eq", "ne", "lt", "le", "gt", "ge",
    ):  # fmt: skip
        yield FastCall(name, x | {"other": Takes.TENSOR})
        yield FastCall(name, x | {"other": Takes.NUMBER})
    for name in ("maximum", "minimum", "matmul", "bitwise_and", "bitwise_or", "bitwise_xor"):
        yield FastCall(name, x | {"other": Takes.TENSOR})
    yield FastCall("rsub", x | {"other": Takes.NUMBER}, function, "aten::rsub({}, {})")
    yield FastCall("masked_fill", x | {"mask": Takes.TENSOR, "value": Takes.NUMBER})
    for then in (Takes.TENSOR, Takes.NUMBER):
        for otherwise in (Takes.TENSOR, Takes.NUMBER):
            choices = {"condition": Takes.TENSOR, "input": then, "other": otherwise}
            yield FastCall("where", choices, function, "aten::where({}, {}, {})")

    for name in ("sum", "mean"):
        yield FastCall(name, x | {"dim": Takes.DIMS})
        yield FastCall(name, x | {"dim": Takes.DIMS, "keepdim": Takes.FLAG})
    dim = {"dim": Takes.INTEGER}
    for name in ("unsqueeze", "squeeze", "softmax", "cumsum"):
        yield FastCall(name, x | dim)
    yield FastCall("transpose", x | {"dim0": Takes.INTEGER, "dim1": Takes.INTEGER})
    yield FastCall("select", x | dim | {"index": Takes.INTEGER})
    yield FastCall("narrow", x | dim | {"start": Takes.INTEGER, "length": Takes.INTEGER})
    for name in ("reshape", "permute", "flip"):
        yield FastCall(name, x | {"shape": Takes.SHAPE})
    for name in ("view", "expand"):
        yield FastCall(name, x | {"shape": Takes.SHAPE}, method)

    yield FastCall("to", x | {"dtype": Takes.DTYPE}, method)
    for name in ("zeros", "ones"):
        options = {"size": Takes.SHAPE, "dtype": Takes.DTYPE, "device": Takes.DEVICE}
        cpp = f"aten::{name}({{}}, at::TensorOptions({{}}).device({{}}))"
        yield FastCall(name, options, function, cpp, keyword_only=("dtype", "device"))


FAST_CALLS = tuple(_rows())

# The method that each operator is, with a tensor on its left.
OPERATORS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_divide", "%": "remainder",
    "**": "pow", "@": "matmul", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
    "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge",
}  # fmt: skip
_MIRRORED = {"+": "+", "*": "*", "==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_UNARY = {"-": "neg", "~": "bitwise_not", "abs": "abs"}


def as_call(expr: e.Unary | e.Binary) -> e.TorchCall | None:
    """The call that Python makes for an operator on tensors."""

    def call(name: str, *arguments: Expr, owner: str = e.METHOD) -> e.TorchCall:
        return e.TorchCall(Kind.TENSOR, owner, name, arguments)

    if isinstance(expr, e.Unary):
        return call(_UNARY[expr.operator], expr.operand)
    if expr.left.kind is Kind.TENSOR:
        return call(OPERATORS[expr.operator], expr.left, expr.right)
    if expr.operator in _MIRRORED:
        return call(OPERATORS[_MIRRORED[expr.operator]], expr.right, expr.left)
    if expr.operator == "-":
        return call("rsub", expr.right, expr.left, owner="torch")
    if expr.operator == "/":
        return call("mul", call("reciprocal", expr.right), expr.left)
    return None


def bind(call: e.TorchCall) -> tuple[FastCall, list[Expr]] | None:
    """The row that a call fits, and an argument for each of its parameters."""
    for row in FAST_CALLS:
        is_named = row.name == call.name and call.owner in row.owners
        if is_named and (arguments := _arrange(row, call)):
            return row, arguments
    return None


def _arrange(row: FastCall, call: e.TorchCall) -> list[Expr] | None:
    count = len(call.arguments) - len(call.keywords)
    arguments = list(call.arguments[:count])
    named = dict(zip(call.keywords, call.arguments[count:], strict=True))
    if any(map(e.may_be_absent, call.arguments)) or not named.keys() <= set(KEYWORDS):
        return None
    is_spread = call.owner == e.METHOD and Takes.SHAPE in row.parameters.values()
    if is_spread and {argument.kind for argument in arguments[1:]} == {Kind.INT}:
        arguments[1:] = [e.Sequence(Kind.INTS, tuple(arguments[1:]))]
    rest = list(row.parameters)[len(arguments) :]
    if named.keys() != set(rest) or not named.keys() >= set(row.keyword_only):
        return None
    arguments += [named[name] for name in rest]
    takes = list(row.parameters.values())
    if len(arguments) != len(takes):
        return None
    fits = all(a.kind in _KINDS[wanted] for a, wanted in zip(arguments, takes, strict=True))
    return arguments if fits else None
