"""The expression language of `derivatives` and `tangents`: tensors, and calls to ops."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from opgen.model import expr as e
from opgen.model.dtypes import find_dtype
from opgen.model.expr import NUMBERS, Expr, Kind, kind_of
from opgen.model.project import Rules
from opgen.model.schema import BaseType, ListType, Schema, Value
from opgen.spec.analysis.comprehensions import ListChecker
from opgen.spec.analysis.expressions import Scope
from opgen.spec.analysis.new_values import NewValues
from opgen.spec.analysis.signature import find_name, is_identifier
from opgen.spec.diagnostics import AlreadyReported, suggest
from opgen.spec.syntax.expression import Expression

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_ATTRIBUTES = ("T", "mT", "H", "mH", "real", "imag")
# These would give a tensor other memory, shape or history.
_NO_PLAIN_WRITES = (
    "set_", "resize_", "resize_as_", "as_strided_", "detach_", "requires_grad_", "share_memory_",
)  # fmt: skip
_NO_TENSORS = e.Sequence(Kind.LIST, ())
_ACCEPTS = {
    Kind.FLOAT: NUMBERS,
    Kind.SCALAR: (*NUMBERS, Kind.BOOL),
    Kind.OTHER: NUMBERS,
    Kind.LIST: (Kind.INTS,),
}


@dataclass(frozen=True)
class Callees:
    """The ops of the file, by every name that a formula may call them."""

    namespace: str
    schemas: Mapping[str, Schema]
    unreadable: frozenset[str]  # names of the ops whose schema has a mistake


class FormulaChecker(ListChecker):
    arithmetic_kinds = (Kind.TENSOR, *NUMBERS)

    def __init__(
        self,
        expression: Expression,
        scope: Scope,
        rules: Rules,
        callees: Callees,
        incoming: Mapping[str, e.Grad | e.Tangent],
        new_values: NewValues,
        is_backward: bool,
    ) -> None:
        super().__init__(expression, scope)
        self.new_values = new_values
        self.values = scope.schema.values | new_values.by_name
        self.rules = rules
        self.callees = callees
        self.incoming = incoming
        self.is_backward = is_backward

    def check(self, node: ast.expr, may_be_none: bool = False) -> Expr:
        match node:
            case ast.Call(func=ast.Name(id="reuse")) if "reuse" not in self.callees.schemas:
                return self.reuse(node, may_be_none)
        return super().check(node, may_be_none)

    def known_names(self) -> list[str]:
        return [*self.incoming, *super().known_names()]

    def can_be_none(self, name: str) -> bool:
        is_present = {name, self.new_values.argument_of(name)} & self.present
        return self.rules.may_be_none(self.values[name]) and not is_present

    def name(self, node: ast.Name, may_be_none: bool) -> Expr:
        spelling = self.expression.name(node)
        if found := self.incoming.get(spelling):
            return replace(found, may_be_none=may_be_none and self.can_be_none(found.name))
        if new := self.new_values.returned.get(spelling):
            if not may_be_none:
                self.need(node, new.name)
            return e.ValueRef(kind_of(new), new.name, may_be_none and self.can_be_none(new.name))
        is_unknown = not find_name(spelling, self.known_names()) and self.scope.is_complete
        if is_unknown and (spelling.startswith("grad") or spelling.endswith("_t")):
            hint = "this formula can use " + (", ".join(self.incoming) or "none")
            raise self.mistake(node, f"there is no '{spelling}' here", hint)
        return super().name(node, may_be_none)

    def unary(self, node: ast.UnaryOp) -> Expr:
        if isinstance(node.op, ast.Invert):
            return e.Unary(Kind.TENSOR, "~", self.expect(node.operand, Kind.TENSOR))
        return super().unary(node)

    def binary(self, node: ast.expr, operator: str, left: Expr, right: Expr) -> Expr:
        kinds = {left.kind, right.kind}
        if Kind.TENSOR not in kinds or not kinds <= {Kind.TENSOR, Kind.BOOL, *NUMBERS}:
            return super().binary(node, operator, left, right)
        if operator == "and":
            raise self.mistake(node, "tensors can't be compared in a chain", "join parts with `&`")
        return e.Binary(Kind.TENSOR, operator, left, right)

    def sequence(self, nodes: list[ast.expr]) -> Expr:
        items = tuple(self.check(node, may_be_none=True) for node in nodes)
        are_integers = all(item.kind is Kind.INT and not e.may_be_absent(item) for item in items)
        return e.Sequence(Kind.INTS if are_integers else Kind.LIST, items)

    def subscript(self, node: ast.Subscript) -> Expr:
        sequence = self.check(node.value)
        if isinstance(sequence, e.OpCall) and sequence.kind is Kind.TUPLE:
            returns = sequence.callee.returns
            index = self.fixed_integer(node.slice)
            if not -len(returns) <= index < len(returns):
                message = f"'{sequence.callee.name}' has {len(returns)} returns"
                raise self.mistake(node.slice, message, "indices start at 0")
            return e.Item(kind_of(returns[index]), sequence, e.Constant(Kind.INT, index))
        if sequence.kind is Kind.LIST and (item := self.item_type(sequence)):
            if isinstance(node.slice, ast.Slice) and not node.slice.step:
                ends = map(self.bound, (node.slice.lower, node.slice.upper))
                return e.Slice(Kind.LIST, sequence, *ends)
            if not isinstance(sequence, e.ValueRef):
                kind = kind_of(Value("", item, ""))
                return e.Item(kind, sequence, self.expect(node.slice, Kind.INT))
        if sequence.kind is not Kind.TENSOR:
            return self.index(node, sequence)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        indices = tuple(map(self.tensor_index, parts))
        is_one_integer = parts == [node.slice] and indices[0].kind is Kind.INT
        if is_one_integer and isinstance(sequence, e.TorchCall):  # which may give a tuple
            return e.Item(Kind.TENSOR, sequence, indices[0])
        if indices.count(e.Span(Kind.OTHER)) > 1:
            raise self.mistake(node.slice, "an index can have one `...`", "write `:` for one dim")
        return e.Indexed(Kind.TENSOR, sequence, indices)

    def tensor_index(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Slice):
            return e.Span(Kind.INTS, *map(self.bound, (node.lower, node.upper, node.step)))
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            return e.Span(Kind.OTHER)
        return self.expect(node, Kind.INT, Kind.INTS, Kind.TENSOR, Kind.NONE)

    def builtin(self, node: ast.Call) -> Expr | None:
        match node:
            case ast.Call(func=ast.Name(id="sum"), args=[operand], keywords=[]):
                return self.total(node, self.expect(operand, Kind.INTS, Kind.LIST))
        return super().builtin(node)

    def total(self, node: ast.Call, listed: Expr) -> Expr:
        if listed.kind is Kind.INTS:
            return e.Unary(Kind.INT, "sum", listed)
        if (
            isinstance(listed, e.Sequence)
            and listed.items
            and not any(map(e.may_be_absent, listed.items))
        ):
            return reduce(lambda a, b: self.binary(node, "+", a, b), listed.items)
        item = self.item_type(listed)
        if isinstance(item, BaseType) and item.name == "Tensor":
            return e.Unary(Kind.TENSOR, "sum", listed)
        raise self.mistake(node, "`sum` takes integers or tensors, and no None", "add with `+`")

    def attribute(self, node: ast.Attribute) -> Expr:
        if isinstance(node.value, ast.Name) and node.value.id == "torch":
            if node.attr in _CONSTANTS:
                return e.Constant(Kind.FLOAT, _CONSTANTS[node.attr])
        elif node.attr in _ATTRIBUTES:
            tensor = self.expect(node.value, Kind.TENSOR)
            return e.TorchCall(Kind.TENSOR, e.ATTRIBUTE, node.attr, (tensor,))
        return super().attribute(node)

    def call(self, node: ast.Call) -> Expr:
        path = "".join(self.expression.source(node.func).split())
        own = path.removeprefix(f"torch.ops.{self.callees.namespace}.").removesuffix(".default")
        is_builtin = path in ("min", "max", "abs", "len")
        if not is_builtin and (name := find_name(own, self.callees.schemas)):
            return self.op_call(node, self.callees.schemas[name])
        if path == "needs_grad":
            return self.needs_grad(node)
        module, _, function = path.rpartition(".")
        if module in e.TORCH_MODULES:
            return self.torch_call(node, module, function)
        packet_module, _, packet = module.rpartition(".")
        if packet_module == e.ATEN:
            return self.torch_call(node, e.ATEN, packet, overload=function)
        if found := self.builtin(node):
            return found
        if isinstance(node.func, ast.Attribute):
            return self.method_call(node, node.func)
        if own.partition(".")[0] in self.callees.unreadable:
            raise AlreadyReported
        hint = suggest(path, self.callees.schemas)
        if hint.startswith("choose"):
            hint = f"write `torch.{path}(...)` for one of torch's, or add an entry for it"
        raise self.mistake(node, f"'{path}' is not an op of this file", hint)

    def needs_grad(self, node: ast.Call) -> Expr:
        if not self.is_backward:
            raise self.mistake(node, "`needs_grad` has no meaning in a tangent", "remove it")
        subject = self.check(node.args[0], may_be_none=True) if len(node.args) == 1 else None
        inputs = [argument.name for argument in self.scope.schema.tensor_arguments]
        if not isinstance(subject, e.ValueRef) or subject.name not in inputs:
            raise self.mistake(node, "`needs_grad` takes one tensor argument", "`needs_grad(x)`")
        return e.NeedsGrad(Kind.BOOL, subject.name)

    def reuse(self, node: ast.Call, may_be_none: bool) -> Expr:
        if not self.is_backward:
            message = "a tangent is computed in the forward pass, whose tensors are still in use"
            raise self.mistake(node, message, "remove `reuse`, and write to nothing")
        is_single = len(node.args) == 1 and not node.keywords
        given = self.check(node.args[0], may_be_none) if is_single else None
        if not isinstance(given, e.ValueRef | e.Grad) or given.kind is not Kind.TENSOR:
            message = "`reuse` takes one tensor of the call, or one incoming gradient"
            raise self.mistake(node, message, "write `reuse(x)` or `reuse(grad)`")
        return e.Reuse(Kind.TENSOR, given)

    def method_call(self, node: ast.Call, method: ast.Attribute) -> Expr:
        tensor = self.expect(method.value, Kind.TENSOR)
        name = self.expression.name(method)
        if (dtype := find_dtype(name)) and not node.args and not node.keywords:
            return e.TorchCall(Kind.TENSOR, e.METHOD, "to", (tensor, e.Constant(Kind.DTYPE, dtype)))
        return self.torch_call(node, e.METHOD, name, (tensor,))

    def torch_call(
        self,
        node: ast.Call,
        owner: str,
        name: str,
        first: tuple[Expr, ...] = (),
        overload: str = "",
    ) -> Expr:
        if not is_identifier(name) or not is_identifier(overload or name):
            raise self.mistake(node, f"'{name}' is not an op's name", "write `torch.<op>(...)`")
        if name in _NO_PLAIN_WRITES or any(keyword.arg == "out" for keyword in node.keywords):
            hint = "use the form that returns a new tensor"
            raise self.mistake(node, "a formula can't change a tensor in this way", hint)
        if name == "item":
            raise self.mistake(node, "`.item()` would cut the graph", "keep the value a tensor")
        arguments, keywords = self.arguments(node)
        call = e.TorchCall(Kind.TENSOR, owner, name, first + arguments, keywords, overload)
        if name.endswith("_") and not (call.arguments and _is_writable(call.arguments[0])):
            hint = f"write `reuse(x).{name}(...)`, or use the form that returns a new tensor"
            raise self.mistake(node, "a formula can change in place only what it `reuse`s", hint)
        return call if keywords else _without_values(call)

    def arguments(self, node: ast.Call) -> tuple[tuple[Expr, ...], tuple[str, ...]]:
        if spread := next((keyword for keyword in node.keywords if keyword.arg is None), None):
            raise self.mistake(spread, "`**` is not part of the language", "name each argument")
        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        arguments = tuple(self.check(argument, may_be_none=True) for argument in nodes)
        return arguments, tuple(self.expression.name(keyword) for keyword in node.keywords)

    def op_call(self, node: ast.Call, callee: Schema) -> Expr:
        signature = f"the schema is {callee}"
        if not callee.returns:
            message = f"a formula can't call '{callee.name}', which returns nothing"
            raise self.mistake(node, message, "have it return what it writes, as `Tensor(a!)`")
        parameters = [argument for argument in callee.arguments if not argument.is_keyword_only]
        if len(node.args) > len(parameters):
            message = f"'{callee.name}' takes {len(parameters)} positional arguments"
            raise self.mistake(node.args[len(parameters)], message, signature)
        parameters = parameters[: len(node.args)]
        for keyword in node.keywords:
            rest = {a.name: a for a in callee.arguments if a not in parameters}
            name = find_name(self.expression.name(keyword), rest)
            if name is None:
                raise self.mistake(keyword, "no such argument, or one given twice", signature)
            parameters.append(rest[name])
        if missing := [a for a in callee.arguments if a not in parameters and not a.default]:
            raise self.mistake(node, f"the argument '{missing[0].name}' is missing", signature)

        nodes = [*node.args, *(keyword.value for keyword in node.keywords)]
        arguments = tuple(map(self.passed, nodes, parameters))
        for left_out in (a for a in callee.arguments if a.takes_none and a not in parameters):
            parameters.append(left_out)
            arguments += (_NO_TENSORS,)
        keywords = tuple(parameter.name for parameter in parameters[len(node.args) :])
        kind = kind_of(callee.returns[0]) if len(callee.returns) == 1 else Kind.TUPLE
        return e.OpCall(kind, callee, arguments, keywords)

    def passed(self, node: ast.expr, parameter: Value) -> Expr:
        argument = self.check(node, may_be_none=parameter.is_optional)
        if parameter.takes_none and argument.kind is Kind.NONE:
            return _NO_TENSORS
        wanted = kind_of(parameter)
        accepted = {wanted, *_ACCEPTS.get(wanted, ())}
        if parameter.is_optional:
            accepted.add(Kind.NONE)
        if isinstance(parameter.required_type, ListType) and parameter.required_type.size:
            accepted.add(Kind.INT)
        may_be_list = wanted is Kind.LIST and isinstance(argument, e.TorchCall)
        if argument.kind not in accepted and not may_be_list:
            message = f"'{parameter.name}' takes {wanted.value}, but this is {argument.kind.value}"
            raise self.mistake(node, message, f"the argument is `{parameter}`")
        if parameter.is_mutated and not _is_writable(argument):
            message = (
                f"'{parameter.name}' is mutated, and a formula can change only what it `reuse`s"
            )
            raise self.mistake(node, message, "pass `reuse(x)`")
        return argument


def _is_writable(expr: Expr) -> bool:
    """Whether it is `reuse`d, or is what a write to such a tensor returns."""
    match expr:
        case e.TorchCall():
            return expr.name.endswith("_")
        case e.OpCall(kind=Kind.TENSOR):
            return expr.callee.returns[0].is_mutated
        case e.Choice():
            return all(map(_is_writable, e.outcomes(expr)))
        case e.Sequence():
            return all(map(_is_writable, expr.items))
    return isinstance(expr, e.Reuse) or expr.kind is Kind.NONE


def _without_values(call: e.TorchCall) -> Expr:
    """Where an op only looks at a tensor's shape or dtype, say so, and the tensor is not saved."""
    model = call.arguments[-1] if call.arguments else None
    if not isinstance(model, e.ValueRef) or model.kind is not Kind.TENSOR or model.may_be_none:
        return call
    shape = e.Property(Kind.INTS, model, "shape")
    dtype = e.Property(Kind.DTYPE, model, "dtype")
    match call.name, call.arguments:
        case "zeros_like" | "ones_like", [_]:
            arguments = (shape, dtype, e.Property(Kind.DEVICE, model, "device"))
            name = call.name.removesuffix("_like")
            return e.TorchCall(Kind.TENSOR, "torch", name, arguments, ("dtype", "device"))
        case "expand_as" | "view_as" | "reshape_as", [tensor, _]:
            return e.TorchCall(
                Kind.TENSOR, e.METHOD, call.name.removesuffix("_as"), (tensor, shape)
            )
        case "type_as", [tensor, _]:
            return e.TorchCall(Kind.TENSOR, e.METHOD, "to", (tensor, dtype))
    return call
