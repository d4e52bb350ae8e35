"""`derivatives` and `tangents` in Python, which is what says their meaning."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.emit.python.expressions import Expressions
from opgen.lowering import fast_calls
from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import Expr, Kind
from opgen.model.formula_uses import guarded_terms
from opgen.model.project import Op, Project


class Formulas(Expressions):
    def __init__(self, project: Project, op: Op) -> None:
        self.project = project
        self.op = op
        self.values = op.formula_values
        self.where = ""

    def body(self, formula: Formula) -> list[str]:
        file = formula.position.file or self.project.file_name
        lines, self.where = [], text.literal(f"{file}:{formula.position.line}")
        for term, incoming in guarded_terms(self.op, formula):
            if any(self.values[name].is_list for name in formula.targets):
                parts = ["call", self.where, text.strings(formula.targets), self.code(term)]
                added = [text.wrap("add_lists(", parts, ")", indent=4)]
            elif len(formula.targets) == 1:
                added = [self.statement("add", text.literal(formula.targets[0]), self.code(term))]
            else:
                added = [self.statement("add_each", text.strings(formula.targets), self.code(term))]
            tests = " or ".join(map(self.has_incoming, incoming))
            lines += self.branch(tests, added, []) if tests else added
        return lines

    def has_incoming(self, name: str) -> str:
        is_list = self.values[name].is_list
        return f'has_item(call.given, "{name}")' if is_list else f'"{name}" in call.given'

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Grad(kind=Kind.LIST) | e.Tangent(kind=Kind.LIST):
                return f'incoming_items(call, "{expr.name}")'
            case e.NeedsGrad() if self.values[expr.name].is_list:
                return f'has_item(call.wanted, "{expr.name}")'
            case e.Comprehension():
                return self.comprehension(expr)
            case e.Local():
                return _local(expr.name)
            case e.LocalIsPresent():
                return f"({_local(expr.name)} is not None)"
            case e.Shapes():
                return f'metadata_of_items(call, "{expr.name}")'
            case e.Unary(kind=Kind.TENSOR, operator="sum") if needs_lists(expr):
                return f"total(call, {self.code(expr.operand)})"
            case e.Adjoint():
                return self.adjoint(expr)
            case e.Grad() if len(self.op.autograd.results) == 1:
                return f'call.given["{expr.name}"]'
            case e.Grad() | e.Tangent():
                method = "incoming_or_none" if expr.may_be_none else "incoming"
                return f'call.{method}("{expr.name}")'
            case e.ValueRef():
                return f'call.values["{expr.name}"]'
            case e.NeedsGrad():
                return f'call.needs_grad("{expr.name}")'
            case e.Droppable(scaling=scaling):
                operation = "torch.mul" if scaling.operator == "*" else "torch.div"
                operands = map(self.code, (scaling.left, scaling.right))
                return _call("droppable", ["call", operation, *operands], ())
            case e.Opaque():
                return f'opaque(call, "{expr.result.name}")'
            case e.Indexed():
                return f"{self.grouped(expr.tensor)}[{', '.join(map(self.index, expr.indices))}]"
            case e.Span(kind=Kind.OTHER):
                return "..."
            case e.Span():
                return self.span(expr.start, expr.stop, *filter(None, [expr.step]))
            case e.OpCall():
                return self.op_call(expr)
            case e.TorchCall():
                return self.torch_call(expr)
        return super().code(expr)

    def comprehension(self, expr: e.Comprehension) -> str:
        sources = list(map(self.grouped, expr.sources))
        items = f"zipped(call, {self.where}, {', '.join(sources)})" if sources[1:] else sources[0]
        loop = f"for {', '.join(map(_local, expr.variables))} in {items}"
        condition = f" if {self.grouped(expr.condition)}" if expr.condition else ""
        return f"[{self.code(expr.element)} {loop}{condition}]"

    def adjoint(self, expr: e.Adjoint) -> str:
        first = [f'library.ops["{expr.call.callee.full_name}"]', text.literal(expr.argument)]
        arguments = [*first, self.code(expr.tangent), *self.arguments(expr.call)]
        return _call("adjoint", arguments, expr.call.keywords)

    def index(self, expr: Expr) -> str:
        """A list's default is a tuple, which would index several dims."""
        may_be_tuple = expr.kind is Kind.INTS and not isinstance(expr, e.Span | e.Sequence)
        return f"list({self.code(expr)})" if may_be_tuple else self.code(expr)

    def power(self, expr: e.Binary) -> str:
        if expr.kind is not Kind.TENSOR:
            return self.of_both("raised", expr)
        return f"({self.grouped(expr.left)} ** {self.grouped(expr.right)})"

    def owner_of_property(self, tensor: Expr) -> str:
        if isinstance(tensor, e.ValueRef):
            return f'call.metadata("{tensor.name}")'
        return super().owner_of_property(tensor)

    def torch_call(self, call: e.TorchCall) -> str:
        if call.owner == e.ATTRIBUTE:
            return f"{self.grouped(call.arguments[0])}.{call.name}"
        if model := e.filled_like(call):  # which may be a DTensor
            return f"{self.owner_of_property(model)}.{call.name}()"
        if fast_calls.bind(call) is None:
            names = [text.literal(call.path), text.literal(call.aten_name)]
            return _call("call_torch", [*names, *map(self.code, call.arguments)], call.keywords)
        if call.owner == e.METHOD:
            method = f"{self.grouped(call.arguments[0])}.{call.name}"
            return _call(method, list(map(self.code, call.arguments[1:])), call.keywords)
        return _call(call.path, list(map(self.code, call.arguments)), call.keywords)

    def op_call(self, call: e.OpCall) -> str:
        if call.guarded:
            first = ["call", f'library.ops["{call.callee.full_name}"]', text.strings(call.guarded)]
            return _call("guarded", [*first, *self.arguments(call)], call.keywords)
        function = text.overload("torch", self.project.namespace, call.callee)
        return _call(function, self.arguments(call), call.keywords)

    def arguments(self, call: e.OpCall) -> list[str]:
        arguments = []
        for name, given in e.arguments_by_name(call).items():
            size = call.callee.values[name].list_size
            is_repeated = size and given.kind is Kind.INT
            arguments.append(f"[{self.code(given)}] * {size}" if is_repeated else self.code(given))
        return arguments


def needs_lists(node: Expr) -> bool:
    """Whether its code names something of the runtime's lists.py."""
    if isinstance(node, e.Unary) and node.operator == "sum":
        return node.kind is Kind.TENSOR and not isinstance(node.operand, e.ValueRef)
    return isinstance(node, e.Comprehension)


def _local(name: str) -> str:
    """So that it hides nothing that generated code names."""
    return f"the_{name}"


def _call(function: str, arguments: list[str], keywords: tuple[str, ...]) -> str:
    count = len(arguments) - len(keywords)
    named = map(text.keyword_argument, keywords, arguments[count:])
    return f"{function}({', '.join([*arguments[:count], *named])})"
