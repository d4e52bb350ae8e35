"""Rules and their expressions in C++. The types that they use are in numbers.h."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.cpp import text
from opgen.emit.templating import indented, wrap
from opgen.lowering.names import spell_all
from opgen.model import expr as e
from opgen.model.expr import NUMBERS, Expr, Kind
from opgen.model.project import Op

TYPES = {
    Kind.TENSOR: "Tensor", Kind.INT: "Size", Kind.INTS: "Sizes", Kind.FLOAT: "double",
    Kind.SCALAR: "Scalar", Kind.BOOL: "bool", Kind.STR: "std::string", Kind.DTYPE: "ScalarType",
    Kind.DEVICE: "Device",
}  # fmt: skip
_FUNCTIONS = {"//": "floor_divide", "%": "modulo", "**": "power", "min": "min", "max": "max"}
_EAGER = {"and": "&", "or": "|"}  # these don't branch on a symbolic size
_LAZY = {"and": "&&", "or": "||"}


class Expressions:
    def __init__(self, op: Op) -> None:
        self.op = op
        names = (*op.values, *op.rules.variables)
        types = (*TYPES.values(), "Arg", "Place", "Dim", "DType", "Group")
        self.names = spell_all(names, lambda name: text.is_reserved(name) or name in types)

    def reference(self, name: str) -> str:
        """A new value has the place of its argument."""
        name = next(
            (old for old, new in self.op.autograd.new_values.items() if new.name == name), name
        )
        return f"{'var' if name in self.op.rules.variables else 'arg'}::{self.names[name]}"

    def references(self, names: Iterable[str]) -> str:
        return self.listed(map(self.reference, names))

    def string(self, value: str) -> str:
        return text.string(value)

    def dtypes(self, names: Iterable[str]) -> list[str]:
        return list(map(text.dtype, names))

    def listed(self, items: Iterable[str]) -> str:
        return wrap("{", items, "}", indent=8)

    def statement(self, method: str, *arguments: str) -> str:
        return wrap(f"call.{method}(", arguments, ");", indent=2)

    def branch(self, test: str, then: list[str], otherwise: list[str]) -> list[str]:
        lines = [f"if ({test}) {{", *indented(then, "  ")]
        if otherwise:
            lines += ["} else {", *indented(otherwise, "  ")]
        return [*lines, "}"]

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Constant():
                return self.constant(expr)
            case e.ValueRef() | e.Variable():
                return f"call[{self.reference(expr.name)}]"
            case e.IsPresent():
                return f"call.has({self.reference(expr.name)})"
            case e.Capability():
                return "Size(capability(call))"
            case e.DtypeAmong():
                dtypes = ", ".join(self.dtypes(expr.dtypes))
                return f"call.is_among({self.reference(expr.variable.name)}, {{{dtypes}}})"
            case e.Property() if expr.name in e.DEVICE_TESTS:
                return f"{self.code(e.Property(Kind.DEVICE, expr.tensor, 'device'))}.{expr.name}()"
            case e.Property(tensor=e.ValueRef(name=name)):
                return f"call.metadata({self.reference(name)}).{expr.name}"
            case e.Property():
                return f"metadata({self.code(expr.tensor)}).{expr.name}"
            case e.Unary(operator="not"):
                return f"!{self.grouped(expr.operand)}"
            case e.Unary(operator="abs"):
                return f"abs({self.typed(expr.operand, expr.kind)})"
            case e.Unary(operator="sum" | "prod" | "itemsize"):
                return f"{expr.operator}({self.code(expr.operand)})"
            case e.WrappedAxis():
                return f"call.wrap_axis({self.code(expr.argument)}, {self.code(expr.rank)})"
            case e.Unary():
                return f"-{self.typed(expr.operand, expr.kind)}"
            case e.Binary():
                return self.binary(expr)
            case e.Choice():
                branches = [self.typed(side, expr.kind) for side in (expr.then, expr.otherwise)]
                return f"{self.grouped(expr.test)} ? {branches[0]} : {branches[1]}"
            case e.Length(sequence=e.ValueRef(name=name)):
                return f"call.length({self.reference(name)})"
            case e.Length():
                return f"length({self.code(expr.sequence)})"
            case e.Item(sequence=e.ValueRef(kind=Kind.LIST, name=name)):
                item = f"call.item({self.reference(name)}, {self.code(expr.index)})"
                return self.unboxed(item, expr.kind)
            case e.Item():
                return f"item({self.code(expr.sequence)}, {self.code(expr.index)})"
            case e.Slice():
                ends = (
                    self.code(end) if end else "std::nullopt" for end in (expr.start, expr.stop)
                )
                return "slice({}, {}, {})".format(self.code(expr.sequence), *ends)
            case e.Joined():
                lists = (
                    p if p.kind is Kind.INTS else e.Sequence(Kind.INTS, (p,)) for p in expr.parts
                )
                return f"joined({{{', '.join(map(self.code, lists))}}})"
            case e.Sequence():
                return f"sizes({{{', '.join(map(self.code, expr.items))}}})"
        raise NotImplementedError(type(expr).__name__)

    def constant(self, expr: e.Constant) -> str:
        if isinstance(expr.value, bool):
            return str(expr.value).lower()
        if isinstance(expr.value, float):
            return text.real(expr.value)
        if isinstance(expr.value, str):
            return (text.dtype if expr.kind is Kind.DTYPE else text.string)(expr.value)
        return "std::nullopt" if expr.value is None else str(expr.value)

    def unboxed(self, value: str, kind: Kind) -> str:
        if kind is Kind.INT:
            return f"Size({value}.toSymInt())"
        if kind is Kind.INTS:
            return f"sizes_in({value})"
        return f"Reader<{TYPES[kind]}>::read({value})"

    def grouped(self, expr: Expr) -> str:
        """Code that can stand beside any operator."""
        code = self.code(expr)
        is_infix = isinstance(expr, e.Binary) and expr.operator not in _FUNCTIONS
        needs_brackets = is_infix or isinstance(expr, e.Choice) or code.startswith("-")
        return f"({code})" if needs_brackets else code

    def typed(self, expr: Expr, kind: Kind) -> str:
        """Code of exactly the C++ type that stands for `kind`."""
        is_constant = isinstance(expr, e.Constant)
        if kind is Kind.FLOAT:
            is_real = expr.kind is kind and isinstance(expr, e.Binary | e.Unary | e.Choice)
            exact = self.typed(expr, Kind.INT) if is_constant and expr.kind is Kind.INT else ""
            return self.grouped(expr) if is_real else f"Real({exact or self.code(expr)})"
        if kind is Kind.BOOL:
            return f"Truth({self.code(expr)})"
        if is_constant and kind in (Kind.INT, Kind.STR):
            return f"{TYPES[kind]}({self.code(expr)})"
        return self.grouped(expr)

    def binary(self, expr: e.Binary) -> str:
        operator, sides = expr.operator, (expr.left, expr.right)
        kind = expr.left.kind
        if operator in ("and", "or"):
            symbol = (_EAGER if e.is_plain_arithmetic(expr) else _LAZY)[operator]
            return f"{self.grouped(expr.left)} {symbol} {self.grouped(expr.right)}"
        if kind is Kind.INTS:
            same = f"equal({', '.join(map(self.code, sides))})"
            return same if operator == "==" else f"!{same}"
        if kind is Kind.BOOL:
            left, right = (f"bool({self.code(side)})" for side in sides)
        elif kind in NUMBERS and {kind, expr.right.kind, expr.kind} & {Kind.FLOAT, Kind.SCALAR}:
            left, right = (self.typed(side, Kind.FLOAT) for side in sides)
        elif isinstance(expr.right, e.Constant):
            left, right = self.typed(expr.left, kind), self.grouped(expr.right)
        else:
            left, right = map(self.grouped, sides)
        if operator in _FUNCTIONS:
            return f"{_FUNCTIONS[operator]}({left}, {right})"
        return f"{left} {operator} {right}"
