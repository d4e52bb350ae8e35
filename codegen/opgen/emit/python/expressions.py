"""The YAML's expressions in Python, written so that sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from opgen.emit.python import text
from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.project import Op

_PROPERTIES = {"strides": "stride()", "numel": "numel()", "is_contiguous": "is_contiguous()"}
_FUNCTIONS = {"min": "torch.sym_min", "max": "torch.sym_max"}
_DIVISIONS = ("/", "//", "%")


@dataclass
class Expressions:
    op: Op
    constant: str  # the code for its `Op`, which errors name
    spell: Callable[[str], str]  # the code for an argument, a result or a variable
    unsure: Collection[str] = ()  # the names that may turn out to have no value
    device: str = ""  # the code for the call's, where `capability()` may stand

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Constant(kind=Kind.DTYPE):
                return f"torch.{expr.value}"
            case e.Constant():
                return text.literal(expr.value)
            case e.Variable() if expr.name in self.unsure:
                return self.helper("bound", text.literal(expr.name), self.spell(expr.name))
            case e.ValueRef(may_be_none=False) if expr.name in self.unsure:
                return self.helper("present", text.literal(expr.name), self.spell(expr.name))
            case e.ValueRef() | e.Variable():
                return self.spell(expr.name)
            case e.WrappedAxis():
                function = "wrap_axes" if expr.kind is Kind.INTS else "wrap_axis"
                return self.helper(function, self.code(expr.argument), self.code(expr.rank))
            case e.IsPresent():
                return f"{self.spell(expr.name)} is not None"
            case e.Capability():
                return f"capability({self.device})"
            case e.DtypeAmong(variable=variable):
                unbound = ["None"] if variable.name in self.unsure else []
                dtypes = text.tupled([*(f"torch.{name}" for name in expr.dtypes), *unbound])
                return f"{self.spell(variable.name)} in {dtypes}"
            case e.Property():
                owner = self.owner_of_property(expr.tensor)
                return f"{owner}.{_PROPERTIES.get(expr.name, expr.name)}"
            case e.Unary():
                return self.unary(expr)
            case e.Binary():
                return self.binary(expr)
            case e.Choice():
                then, test, otherwise = map(self.grouped, (expr.then, expr.test, expr.otherwise))
                return f"{then} if {test} else {otherwise}"
            case e.Length():
                return f"len({self.code(expr.sequence)})"
            case e.Item():
                return self.item(expr)
            case e.Slice():
                return f"{self.grouped(expr.sequence)}[{self.span(expr.start, expr.stop)}]"
            case e.Joined():
                return f"[{', '.join(map(self.spread, expr.parts))}]"
            case e.Sequence():
                return f"[{', '.join(map(self.code, expr.items))}]"
        raise NotImplementedError(type(expr).__name__)

    def helper(self, function: str, *arguments: str) -> str:
        return f"{function}({', '.join([self.constant, *arguments])})"

    def spread(self, expr: Expr) -> str:
        """As an item of a list, or as its items if it is a list itself."""
        return f"*{self.grouped(expr)}" if expr.kind is Kind.INTS else self.code(expr)

    def span(self, *parts: Expr | None) -> str:
        return ":".join(self.grouped(part) if part else "" for part in parts)

    def owner_of_property(self, tensor: Expr) -> str:
        return self.grouped(tensor)

    def grouped(self, expr: Expr) -> str:
        """Code that can stand beside any operator."""
        code = self.code(expr)
        is_infix = isinstance(expr, e.Binary) and expr.operator not in (*_FUNCTIONS, "**")
        is_phrase = isinstance(expr, e.Choice | e.IsPresent | e.LocalIsPresent | e.DtypeAmong)
        return f"({code})" if is_infix or is_phrase or code.startswith(("-", "~", "not ")) else code

    def item(self, expr: e.Item) -> str:
        match expr:
            case e.Item(
                sequence=e.ValueRef(kind=Kind.INTS, name=name), index=e.Constant(value=int(index))
            ):
                if 0 <= index < self.op.formula_values[name].required_length:
                    return f"{self.code(expr.sequence)}[{index}]"
        return self.helper("item", self.code(expr.sequence), self.code(expr.index))

    def unary(self, expr: e.Unary) -> str:
        match expr.operator:
            case "not" if e.is_plain_arithmetic(expr):
                return f"torch.sym_not({self.code(expr.operand)})"
            case "not":
                return f"not {self.grouped(expr.operand)}"
            case "itemsize":
                return f"{self.grouped(expr.operand)}.itemsize"
            case "prod":
                return f"math.prod({self.code(expr.operand)})"
            case "abs" | "sum":
                return f"{expr.operator}({self.code(expr.operand)})"
        return f"{expr.operator}{self.grouped(expr.operand)}"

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
        right = self.divisor(expr.right) if operator in _DIVISIONS else self.grouped(expr.right)
        return f"{self.grouped(expr.left)} {operator} {right}"

    def divisor(self, expr: Expr) -> str:
        if isinstance(expr, e.Constant) and expr.value:
            return self.grouped(expr)
        return self.helper("divisor", self.code(expr))

    def power(self, expr: e.Binary) -> str:
        flags = ["is_integer=True"] if expr.kind is Kind.INT else []
        return self.helper("power", self.code(expr.left), self.code(expr.right), *flags)

    def of_both(self, function: str, expr: e.Binary) -> str:
        return f"{function}({self.code(expr.left)}, {self.code(expr.right)})"
