"""`derivatives` and `tangents` in C++. The types that they use are in formula.h."""

from __future__ import annotations

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import TYPES, Expressions
from opgen.emit.cpp.rules import block
from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.formula_uses import guarded_terms
from opgen.model.project import Formula, Op, Project

RESTORE_LINE = "#line restore"
_ENUMS = ("ScalarType", "Layout", "MemoryFormat")


def label(project: Project, op: Op, formula: Formula) -> str:
    """What the compiler takes for a formula's file name. `opgen build` turns it into a position.

    The position itself would make every later op recompile when a line is added to the YAML.
    """
    key = "derivatives" if formula in op.autograd.derivatives else "tangents"
    return f"{project.file_name}[{op.schema.full_name}.{key}.{formula.targets[0]}]"


class Formulas(Expressions):
    def __init__(self, project: Project, op: Op) -> None:
        super().__init__(op)
        self.project = project
        self.headers: dict[str, str] = {}  # with the `#line` of the formula that needs each
        self.directive = ""

    def body(self, formula: Formula) -> list[str]:
        self.directive = f"#line 1 {text.string(label(self.project, self.op, formula))}"
        lines = [text.comment(formula.text)]
        for term, seeds in guarded_terms(self.op, formula):
            if len(formula.targets) == 1:
                statement = f"call.add({self.place(formula.targets[0])}, {self.code(term)});"
            else:
                statement = f"call.add({self.places(formula.targets)}, {self.several(term)});"
            added = [self.directive, statement, RESTORE_LINE]
            if seeds:
                tests = (f"call.has_seed({self.place(name)})" for name in seeds)
                added = block(f"if ({' || '.join(tests)})", added)
            lines += added
        return lines

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Grad() | e.Tangent():
                return f"call.seed({self.place(expr.name)})"
            case e.NeedsGrad():
                return f"call.needs_grad({self.place(expr.name)})"
            case e.Opaque():
                return f"call.opaque({self.place(expr.result.name)})"
            case e.Unary(kind=Kind.TENSOR):
                return f"{expr.operator}{self.grouped(expr.operand)}"
            case e.Binary(kind=Kind.TENSOR):
                return self.tensor_arithmetic(expr)
            case e.TorchCall() if self.is_direct(expr):
                return self.direct_call(expr)
            case e.TorchCall() | e.OpCall():
                return self.unboxed(f"{self.several(expr)}.only()", expr.kind)
            case e.Item(sequence=e.TorchCall() | e.OpCall(kind=Kind.TUPLE)):
                item = f"{self.several(expr.sequence)}.item({self.code(expr.index)})"
                return self.unboxed(item, expr.kind)
            case e.Sequence(kind=Kind.LIST):
                return f"list({self.operands(expr.items)})"
            case e.Length(sequence=e.Expr(kind=Kind.LIST)) if not isinstance(
                expr.sequence, e.ValueRef
            ):
                return f"Size({self.operand(expr.sequence)}.items.size())"
        return super().code(expr)

    def unboxed(self, value: str, kind: Kind) -> str:
        if kind is Kind.TENSOR:
            return f"tensor({value})"
        if kind not in TYPES:
            return f"Operand({value}, Operand::kPlain)"
        return super().unboxed(value, kind)

    def tensor_arithmetic(self, expr: e.Binary) -> str:
        left, right = self.beside_tensor(expr.left), self.beside_tensor(expr.right)
        # ATen's own operators for these two work in place, in the tensor's dtype.
        if expr.left.kind is not Kind.TENSOR and expr.operator == "-":
            return f"-{right} + {left}"
        if expr.left.kind is not Kind.TENSOR and expr.operator == "/":
            return f"{self.receiver(expr.right)}.reciprocal() * {left}"
        return f"{left} {expr.operator} {right}"

    def beside_tensor(self, expr: Expr) -> str:
        if expr.kind in (Kind.TENSOR, Kind.SCALAR) or isinstance(expr, e.Constant):
            return self.grouped(expr)
        if expr.kind is Kind.BOOL:
            return f"bool({self.code(expr)})"
        return f"scalar({self.typed(expr, expr.kind)})"

    def receiver(self, expr: Expr) -> str:
        return f"({self.code(expr)})" if isinstance(expr, e.Unary) else self.grouped(expr)

    def is_direct(self, call: e.TorchCall) -> bool:
        """Whether C++ picks the overload that Python would, so that the compiler can check it."""

        def is_unambiguous(expr: Expr) -> bool:
            is_float = expr.kind is Kind.FLOAT and isinstance(expr, e.Constant | e.ValueRef)
            return (expr.kind is Kind.TENSOR or is_float) and not e.may_be_absent(expr)

        starts_with_tensor = bool(call.arguments) and call.arguments[0].kind is Kind.TENSOR
        return starts_with_tensor and not call.keywords and all(map(is_unambiguous, call.arguments))

    def direct_call(self, call: e.TorchCall) -> str:
        if call.is_method:
            rest = ", ".join(map(self.code, call.arguments[1:]))
            return f"{self.receiver(call.arguments[0])}.{call.name}({rest})"
        self.headers.setdefault(f"ATen/ops/{call.name}.h", self.directive)
        return f"at::{call.name}({', '.join(map(self.code, call.arguments))})"

    def several(self, expr: Expr) -> str:
        """Code that gives a `Returned`."""
        match expr:
            case e.OpCall(callee=callee):
                name = text.string(f"{self.project.namespace}::{callee.name}")
                return self.resolved_call(f"call_op({name}, {text.string(callee.overload)}", expr)
            case e.TorchCall() if not self.is_direct(expr):
                # Included only so that a name that ATen lacks fails the build.
                self.headers.setdefault(f"ATen/ops/{expr.name}_ops.h", self.directive)
                function = "call_method" if expr.is_method else "call_torch"
                return self.resolved_call(f"{function}({text.string(expr.name)}", expr)
            case e.Choice():
                branches = f"{self.several(expr.then)} : {self.several(expr.otherwise)}"
                return f"({self.grouped(expr.test)} ? {branches})"
        return f"Returned({self.code(expr)})"

    def resolved_call(self, opening: str, call: e.OpCall | e.TorchCall) -> str:
        keywords = f", {{{', '.join(map(text.string, call.keywords))}}}" if call.keywords else ""
        return f"{opening}, {self.operands(call.arguments)}{keywords})"

    def operands(self, items: tuple[Expr, ...]) -> str:
        return "{" + ", ".join(map(self.operand, items)) + "}"

    def operand(self, expr: Expr) -> str:
        match expr:
            case e.ValueRef():
                is_enum = self.op.schema.values[expr.name].base in _ENUMS
                return f"call.{'pass_enum' if is_enum else 'pass'}({self.place(expr.name)})"
            case e.Grad(may_be_none=True) | e.Tangent(may_be_none=True):
                return f"call.seed_or_none({self.place(expr.name)})"
            case e.Choice():
                then, otherwise = self.operand(expr.then), self.operand(expr.otherwise)
                return f"({self.grouped(expr.test)} ? Operand({then}) : Operand({otherwise}))"
        return self.code(expr)
