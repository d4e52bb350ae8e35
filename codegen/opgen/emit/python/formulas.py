"""`derivatives` and `tangents` in Python, for `abi: stable`."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.emit.python.expressions import Expressions
from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.formula_uses import guarded_terms
from opgen.model.project import Formula, Op, Project

_PROPERTIES = ("numpy_T", "mT", "mH")  # not methods in Python


class Formulas(Expressions):
    def __init__(self, project: Project, op: Op) -> None:
        self.project = project
        self.op = op

    def body(self, formula: Formula) -> list[str]:
        lines = []
        for term, seeds in guarded_terms(self.op, formula):
            added = [
                text.wrap("call.add(", (text.literal(formula.targets), self.code(term)), ")", 8)
            ]
            tests = " or ".join(f'call.has_seed("{name}")' for name in seeds)
            lines += text.block(f"if {tests}", added) if tests else added
        return lines

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Grad() | e.Tangent():
                return f'call.{"seed_or_none" if expr.may_be_none else "seed"}("{expr.name}")'
            case e.ValueRef(may_be_none=True):
                return f'call.values["{expr.name}"]'
            case e.NeedsGrad():
                return f'call.needs_grad("{expr.name}")'
            case e.Opaque():
                return f'call.opaque("{expr.result.name}")'
            case e.OpCall():
                return self.op_call(expr)
            case e.TorchCall(is_method=True) if expr.name not in _PROPERTIES:
                method = text.attribute(self.grouped(expr.arguments[0]), expr.name)
                return self.call(method, list(map(self.code, expr.arguments[1:])), expr.keywords)
            case e.TorchCall():
                arguments = list(map(self.code, expr.arguments))
                return self.call(f'call.aten("{expr.name}")', arguments, expr.keywords)
        return super().code(expr)

    def owner_of_property(self, tensor: Expr) -> str:
        if isinstance(tensor, e.ValueRef):
            return f'call.metadata("{tensor.name}")'
        return super().owner_of_property(tensor)

    def op_call(self, call: e.OpCall) -> str:
        callee = call.callee
        positional = len(call.arguments) - len(call.keywords)
        parameters = [*callee.arguments[:positional], *(callee.values[k] for k in call.keywords)]
        arguments = [
            f"[{self.code(given)}] * {parameter.list_size}"
            if parameter.list_size and given.kind is Kind.INT
            else self.code(given)
            for given, parameter in zip(call.arguments, parameters, strict=True)
        ]
        return self.call(
            text.overload("torch", self.project.namespace, callee), arguments, call.keywords
        )

    def call(self, function: str, arguments: list[str], keywords: tuple[str, ...]) -> str:
        count = len(arguments) - len(keywords)
        named = map(text.keyword_argument, keywords, arguments[count:])
        return f"{function}({', '.join([*arguments[:count], *named])})"
