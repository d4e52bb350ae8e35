"""`derivatives` in C++, for the fast path. The types that they use are in formula.h."""

from __future__ import annotations

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import Expressions
from opgen.lowering import fast_calls
from opgen.lowering.fast_calls import Takes
from opgen.lowering.fast_path import NeedsPython
from opgen.model import expr as e
from opgen.model.derivatives import Formula
from opgen.model.expr import NUMBERS, Expr, Kind, kind_of
from opgen.model.formula_uses import guarded_terms
from opgen.model.project import Op, Project
from opgen.model.schema import Schema, Value


def callee_name(callee: Schema) -> str:
    return f"op_{callee.flat_name}"


class Formulas(Expressions):
    def __init__(self, project: Project, op: Op) -> None:
        super().__init__(op)
        self.project = project

    def body(self, formula: Formula) -> list[str]:
        lines = [text.comment(formula.text)]
        for term, incoming in guarded_terms(self.op, formula):
            if len(formula.targets) > 1 or isinstance(term, e.OpCall):
                given = self.references(formula.targets), self.several(term, len(formula.targets))
            else:
                given = self.reference(formula.targets[0]), self.tensor(term)
            added = [self.statement("add", *given)]
            tests = " || ".join(f"call.has_incoming({self.reference(name)})" for name in incoming)
            lines += self.branch(tests, added, []) if tests else added
        return lines

    def code(self, expr: Expr) -> str:
        match expr:
            case e.Grad():
                return f"call.incoming({self.reference(expr.name)})"
            case e.NeedsGrad():
                return f"call.needs_grad({self.reference(expr.name)})"
            case e.Droppable():
                return self.code(expr.scaling)
            case e.Opaque():
                raise NeedsPython(f"uses {expr.result.name}, which is non_differentiable")
            case e.Unary(kind=Kind.TENSOR) | e.Binary(kind=Kind.TENSOR):
                call = fast_calls.as_call(expr)
                if call is None or fast_calls.bind(call) is None:
                    raise NeedsPython(f"has `{expr.operator}` between a number and a tensor")
                return self.torch_call(call)
            case e.TorchCall():
                return self.torch_call(expr)
            case e.OpCall():
                return self.op_result(expr, 0)
            case e.Item(sequence=e.OpCall(kind=Kind.TUPLE) as call, index=e.Constant(value=int(i))):
                return self.op_result(call, i % len(call.callee.returns))
            case e.Item(kind=Kind.TENSOR):
                raise NeedsPython("takes a tensor from a list or a tuple")
            case e.Indexed():
                raise NeedsPython("indexes a tensor")
            case e.Sequence(kind=Kind.LIST):
                raise NeedsPython("makes a list")
        _check_arithmetic(expr)
        return super().code(expr)

    def tensor(self, expr: Expr) -> str:
        if expr.kind is not Kind.TENSOR or e.may_be_absent(expr):
            raise NeedsPython("may give what is not a tensor")
        return self.code(expr)

    def several(self, expr: Expr, count: int) -> str:
        """Code that gives a boxed tensor for each target."""
        match expr:
            case e.OpCall() if _returns_tensors(expr.callee, count):
                return self.op_call(expr)
            case e.Sequence() if len(expr.items) == count:
                return f"std::vector<Value>{self.listed(map(self.tensor, expr.items))}"
            case e.Choice():
                then, otherwise = (self.several(s, count) for s in (expr.then, expr.otherwise))
                return f"({self.grouped(expr.test)} ? {then} : {otherwise})"
        raise NeedsPython("takes its tensors from a list or a tuple")

    def torch_call(self, call: e.TorchCall) -> str:
        bound = fast_calls.bind(call)
        if bound is None:
            is_listed = any(row.name == call.name for row in fast_calls.FAST_CALLS)
            raise NeedsPython(f"calls {call.path}" + (" in this way" if is_listed else ""))
        row, given = bound
        arguments = list(map(self.argument, given, row.parameters.values()))
        if row.cpp:
            return row.cpp.format(*arguments)
        return f"{arguments[0]}.{row.name}({', '.join(arguments[1:])})"

    def argument(self, expr: Expr, takes: Takes) -> str:
        if takes in (Takes.DIMS, Takes.SHAPE):
            sizes = e.Sequence(Kind.INTS, (expr,)) if expr.kind is Kind.INT else expr
            if isinstance(sizes, e.Sequence):
                items = (self.argument(item, Takes.INTEGER) for item in sizes.items)
                return f"at::IntArrayRef{{{', '.join(items)}}}"
            return f"integers({self.code(sizes)})"
        if isinstance(expr, e.Constant):
            return self.code(expr)
        if takes is Takes.INTEGER:
            return f"integer({self.code(expr)})"
        if expr.kind in (Kind.INT, Kind.FLOAT):
            return f"scalar({self.typed(expr, expr.kind)})"
        if expr.kind is Kind.BOOL:
            return f"bool({self.code(expr)})"
        return f"({self.code(expr)})" if isinstance(expr, e.Choice) else self.code(expr)

    def op_result(self, call: e.OpCall, index: int) -> str:
        callee = next(op for op in self.project.ops if op.schema.full_name == call.callee.full_name)
        result = call.callee.returns[index]
        if not result.is_tensor or callee.rules.may_be_none(result):
            raise NeedsPython(f"uses a result of {call.callee.name} that may not be a tensor")
        return f"{self.op_call(call)}[{index}].toTensor()"

    def op_call(self, call: e.OpCall) -> str:
        if call.guarded:
            lost = f"{call.guarded[0]} of {call.callee.name}"
            raise NeedsPython(f"varies through {lost}, which is non_differentiable")
        name, given = callee_name(call.callee), e.arguments_by_name(call)
        arguments = [
            self.boxed(given[parameter.name], parameter)
            if parameter.name in given
            else f"{name}.default_of({index})"
            for index, parameter in enumerate(call.callee.arguments)
        ]
        return f"{name}({self.listed(arguments)})"

    def boxed(self, expr: Expr, parameter: Value) -> str:
        """Code that gives what the dispatcher takes for a parameter."""
        wanted = kind_of(parameter)
        is_tensor_list = parameter.holds_tensors and parameter.is_list
        match expr:
            case e.Constant(kind=Kind.NONE):
                return "Value()"
            case e.Choice():
                then, otherwise = (self.boxed(s, parameter) for s in (expr.then, expr.otherwise))
                return f"({self.grouped(expr.test)} ? {then} : {otherwise})"
            case e.Grad(may_be_none=True):
                return f"call.incoming_or_none({self.reference(expr.name)})"
            case e.ValueRef() if not is_tensor_list and self.is_passed_whole(expr, parameter):
                return f"call.value({self.reference(expr.name)})"
            case e.Sequence() if parameter.base == "bool" and _are_flags(expr.items):
                flags = (self.argument(item, Takes.FLAG) for item in expr.items)
                return f"boxed_flags({self.listed(flags)})"
        if not e.may_be_absent(expr):
            if wanted is Kind.INTS and expr.kind is Kind.INT:
                return self.boxed(e.Sequence(wanted, (expr,) * parameter.list_size), parameter)
            if wanted is Kind.FLOAT and expr.kind in (Kind.INT, Kind.FLOAT):
                return f"boxed({self.typed(expr, wanted)})"
            if wanted in (expr.kind, Kind.SCALAR):
                if expr.kind in (Kind.INT, Kind.FLOAT, Kind.INTS):
                    return f"boxed({self.typed(expr, expr.kind)})"
                if expr.kind is Kind.BOOL:
                    return f"Value(bool({self.code(expr)}))"
                if expr.kind in (Kind.TENSOR, Kind.STR, Kind.DTYPE, Kind.DEVICE):
                    return f"Value({self.typed(expr, expr.kind)})"
        raise NeedsPython(f"converts what it passes for `{parameter}`")

    def is_passed_whole(self, given: e.ValueRef, parameter: Value) -> bool:
        value = self.op.schema.values[given.name]
        if given.kind in (Kind.LIST, Kind.OTHER):
            return value.required_type == parameter.required_type
        return given.kind is kind_of(parameter)


def _returns_tensors(callee: Schema, count: int) -> bool:
    return len(callee.returns) == count and all(result.is_tensor for result in callee.returns)


def _are_flags(items: tuple[Expr, ...]) -> bool:
    return all(item.kind is Kind.BOOL and not e.may_be_absent(item) for item in items)


def _check_arithmetic(expr: Expr) -> None:
    """In Python, the type of some numbers depends on their values."""
    match expr:
        case e.Unary() | e.Binary() if any(c.kind is Kind.SCALAR for c in expr.children()):
            raise NeedsPython("computes with a Scalar")
        case e.Choice() if expr.kind in NUMBERS and expr.then.kind is not expr.otherwise.kind:
            raise NeedsPython("chooses between numbers of different types")
        case e.Binary(kind=Kind.FLOAT, operator="//" | "%" | "min" | "max"):
            raise NeedsPython(f"has `{expr.operator}` of floats")
        case e.Binary(operator="**", right=e.Constant(kind=Kind.INT)):
            pass
        case e.Binary(operator="**", left=e.Variable(), right=e.Constant()):
            pass
        case e.Binary(operator="**"):
            raise NeedsPython("has a power that may be a fraction or complex")
