"""Rules and their expressions in Python, written so that sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.python import text
from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.project import ItemGroup

_PROPERTIES = {"strides": "stride()", "numel": "numel()", "is_contiguous": "is_contiguous()"}
_FUNCTIONS = {"min": "torch.sym_min", "max": "torch.sym_max"}


def reads_strides(node: Expr) -> bool:
    return isinstance(node, e.Property) and node.name in ("strides", "is_contiguous")


def needs_helpers(node: Expr) -> bool:
    """Whether its code names something of the runtime's expressions.py."""
    is_function = getattr(node, "operator", "") in ("**", "prod")
    return is_function or reads_strides(node) or isinstance(node, e.Item | e.Affine | e.WrappedAxis)


class Expressions:
    any_size, batch = "ANY", "..."

    def reference(self, name: str) -> str:
        return text.literal(name)

    def variable(self, variable: e.Variable) -> str:
        name = text.literal(variable.name)
        return f"Group({name})" if variable.kind is Kind.INTS else name

    def string(self, value: str) -> str:
        return text.literal(value)

    def listed(self, items: Iterable[str]) -> str:
        return text.wrap("[", items, "]", indent=10)

    def form(self, dtype: str, axes: list[str]) -> str:
        return text.wrap(f"Form({dtype}, [", axes, "])", indent=12)

    def dynamic(self, bound: str) -> str:
        return f"Dynamic({bound})"

    def after_require(self, size: str) -> str:
        return f"lambda: {size}"

    def statement(self, method: str, *arguments: str) -> str:
        if method == "plan_none":
            method, arguments = "plan_as", (*arguments, "None")
        if method in ("require", "plan_like", "fill"):  # which not every project carries
            return text.wrap(f"{method}(", ["call", *arguments], ")", indent=4)
        return text.wrap(f"call.{method}(", arguments, ")", indent=4)

    def evaluated(self, expr: Expr) -> str:
        return self.code(expr)

    def number(self, expr: Expr) -> str:
        return self.code(expr)

    def affine(self, axis: e.Affine) -> str:
        return f"Affine({self.variable(axis.variable)}, {axis.scale}, {axis.offset})"

    def for_each_item(self, group: ItemGroup, results: bool, body: list[str]) -> list[str]:
        names = (group.inputs, group.variables, *([group.results] * results))
        opening = text.wrap("for _ in each_item(", ["call", *map(text.strings, names)], ")", 4)
        return text.block(opening, body or ["pass"])

    def branch(self, test: str, then: list[str], otherwise: list[str]) -> list[str]:
        lines = text.block(f"if {test}", then)
        return lines + text.block("else", otherwise) if otherwise else lines

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Constant(kind=Kind.DTYPE):
                return f"torch.{expr.value}"
            case e.Constant():
                return text.literal(expr.value)
            case e.ValueRef(may_be_none=True):
                return f'call.values["{expr.name}"]'
            case e.WrappedAxis():
                return f"wrap_axis(call, {self.code(expr.argument)}, {self.code(expr.rank)})"
            case e.ValueRef() | e.Variable():
                return f'call["{expr.name}"]'
            case e.IsPresent():
                return f'call.has("{expr.name}")'
            case e.Property():
                return (
                    f"{self.owner_of_property(expr.tensor)}.{_PROPERTIES.get(expr.name, expr.name)}"
                )
            case e.Unary(operator="not") if e.is_plain_arithmetic(expr):
                return f"torch.sym_not({self.code(expr.operand)})"
            case e.Unary(operator="itemsize"):
                return f"{self.code(expr.operand)}.itemsize"
            case e.Unary(operator="abs" | "sum" | "prod"):
                return f"{expr.operator}({self.code(expr.operand)})"
            case e.Unary():
                return f"{expr.operator.replace('not', 'not ')}{self.grouped(expr.operand)}"
            case e.Binary():
                return self.binary(expr)
            case e.Choice():
                sides = map(self.grouped, (expr.then, expr.test, expr.otherwise))
                return "{} if {} else {}".format(*sides)
            case e.Length():
                return f"len({self.code(expr.sequence)})"
            case e.Item():
                return f"item(call, {self.code(expr.sequence)}, {self.code(expr.index)})"
            case e.Slice():
                return f"{self.grouped(expr.sequence)}[{self.span(expr.start, expr.stop)}]"
            case e.Joined():
                parts = ("*" * (part.kind is Kind.INTS) + self.grouped(part) for part in expr.parts)
                return f"[{', '.join(parts)}]"
            case e.Sequence():
                return f"[{', '.join(map(self.code, expr.items))}]"
        raise NotImplementedError(type(expr).__name__)

    def span(self, *parts: Expr | None) -> str:
        return ":".join(self.grouped(part) if part else "" for part in parts)

    def owner_of_property(self, tensor: Expr) -> str:
        return self.grouped(tensor)

    def grouped(self, expr: Expr) -> str:
        """Code that can stand beside any operator."""
        code = self.code(expr)
        is_infix = isinstance(expr, e.Binary) and expr.operator not in (*_FUNCTIONS, "**")
        needs_brackets = (
            is_infix or isinstance(expr, e.Choice) or code.startswith(("-", "~", "not "))
        )
        return f"({code})" if needs_brackets else code

    def binary(self, expr: e.Binary) -> str:
        operator = expr.operator
        if operator in _FUNCTIONS:
            # torch's versions take symbolic sizes, but make a float of an integer beside one.
            return self.of_both(_FUNCTIONS[operator] if expr.kind is Kind.INT else operator, expr)
        if expr.left.kind is Kind.INTS:
            same = self.of_both("equal", expr)
            return same if operator == "==" else f"torch.sym_not({same})"
        if operator == "**":
            return self.power(expr)
        if operator in ("and", "or") and e.is_plain_arithmetic(expr):
            operator = "&" if operator == "and" else "|"  # these don't branch on a size
        return f"{self.grouped(expr.left)} {operator} {self.grouped(expr.right)}"

    def power(self, expr: e.Binary) -> str:
        flag = ", is_integer=True" if expr.kind is Kind.INT else ""
        return f"power(call, {self.code(expr.left)}, {self.code(expr.right)}{flag})"

    def of_both(self, function: str, expr: e.Binary) -> str:
        return f"{function}({self.code(expr.left)}, {self.code(expr.right)})"
