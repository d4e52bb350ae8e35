"""What a `dispatch` mapping says of one kernel: its name, and what it is called with."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.dtypes import find_dtype
from opgen.model.expr import Expr, Kind, kind_of
from opgen.model.kernels import Kernel, Origin, Passed
from opgen.model.position import Position
from opgen.model.project import Rules
from opgen.model.schema import WRITTEN, BaseType, ListType, OptionalType, Type, Value
from opgen.spec import limits
from opgen.spec.analysis.expressions import Checker, Scope, integer
from opgen.spec.analysis.signature import find_name, is_identifier
from opgen.spec.diagnostics import AlreadyReported, Mistake, suggest
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.expression import Expression, parse_call, parse_expression

_HEAD = re.compile(r"(?P<name>[\w:.]+)\s*(?:<(?P<template>[\w:,\s-]*)>\s*)?(?=\(|$)", re.ASCII)
_INTEGER = r"-?[0-9]{1,18}"
_TYPES: dict[Kind, Type] = {
    **{kind: BaseType(name) for name, kind in reversed(e.KINDS.items())},
    Kind.INTS: ListType(BaseType("int")),
}


@dataclass(frozen=True)
class CallScope:
    """What a call can draw on."""

    scope: Scope
    rules: Rules
    outputs: tuple[Value, ...]  # that opgen allocates
    has_headers: bool
    has_binary: bool
    instances: Mapping[str, Sequence[Text]] = field(
        default_factory=dict
    )  # as a list's item has them


def is_python_function(text: str) -> bool:
    module, _, function = text.partition(":")
    return all(map(is_identifier, [*module.split("."), *function.split(".")]))


def _is_cpp_name(text: str) -> bool:
    return all(map(is_identifier, text.removeprefix("::").split("::")))


def mapped_kernel(key: str, text: Text, op: CallScope, has_needs_grad: bool = True) -> Kernel:
    head = _HEAD.match(text.value)
    name = head["name"] if head else ""
    is_whole = text.value.rstrip().endswith((")", "]")) or (head and head.end() == len(text.value))
    if not head or not is_whole or not (is_python_function(name) or _is_cpp_name(name)):
        hint = "write `fn` or `ns::fn` for C++, and `package.module:fn` for Python; or a call"
        raise Mistake(text.position, f"'{text.value}' is not a function's name", hint)
    origin = Origin.PYTHON if is_python_function(name) else Origin.CPP
    kernel = Kernel(key, origin, name.removeprefix("::"))
    if head["template"] is not None:
        _need_headers(kernel, op, text.at(head.start("template") - 1), "a template")
        kernel = replace(kernel, template=tuple(_template(text, head, op)))
        if math.prod(len(part.options) for part in kernel.instanced) > limits.MAX_INSTANCES:
            message = f"the template is past the limit of {limits.MAX_INSTANCES:,} instances"
            raise Mistake(text.at(head.start("template")), message, "pass some as arguments")
    if head.end() == len(text.value):
        return with_the_schemas_arguments(kernel, op)
    op = replace(op, scope=replace(op.scope, has_needs_grad=has_needs_grad))
    return _CallChecker(parse_call(text, head.end()), kernel, op).kernel_with_call()


def with_the_schemas_arguments(kernel: Kernel, op: CallScope) -> Kernel:
    arguments, axes = op.scope.schema.public.arguments, op.rules.axes
    by_name = [a for a in arguments if a.is_keyword_only and kernel.origin is Origin.PYTHON]
    passed = []
    for value in (*(a for a in arguments if a not in by_name), *op.outputs, *by_name):
        given = e.ValueRef(kind_of(value), value.name, value.is_optional)
        expr = e.wrapped_axis(given, axes[value.name]) if value.name in axes else given
        passed.append(Passed(value, expr, value.name if value in by_name else ""))
    return replace(kernel, arguments=tuple(passed), takes_the_schema=not (axes or op.rules.scratch))


def _need_headers(kernel: Kernel, op: CallScope, position: Position, what: str) -> None:
    if kernel.origin is Origin.PYTHON:
        raise Mistake(position, f"a Python function can't take {what}", "remove it")
    if not op.has_headers:
        message = f"{what} needs the kernel's own declaration"
        raise Mistake(position, message, "name the header that has it in `build.headers`")


def _template(text: Text, head: re.Match[str], op: CallScope) -> Iterator[Expr]:
    offset, arguments = head.start("template"), [a.name for a in op.scope.schema.arguments]
    for part in head["template"].split(","):
        word, position = part.strip(), text.at(offset + len(part) - len(part.lstrip()))
        offset += len(part) + 1
        if op.scope.variables.get(word) is Kind.DTYPE:
            if word not in op.rules.dtypes:
                message = f"nothing says for which dtypes of {word} to instantiate the template"
                raise Mistake(position, message, "list them under `dtypes`")
            dtypes = tuple(e.Constant(Kind.DTYPE, name) for name in op.rules.dtypes[word])
            yield e.Instanced(Kind.DTYPE, e.Variable(Kind.DTYPE, word), dtypes)
        elif find_name(word, [*op.scope.variables, *op.scope.lets, *arguments]):
            yield instanced(Text(word, position), op)
        elif dtype := find_dtype(word):
            yield e.Constant(Kind.DTYPE, dtype)
        elif word.lower() in ("true", "false"):
            yield e.Constant(Kind.BOOL, word.lower() == "true")
        elif re.fullmatch(_INTEGER, word):
            yield integer(int(word))
        elif "::" in word and _is_cpp_name(word):
            yield e.CppName(Kind.OTHER, word.removeprefix("::"))
        elif op.scope.is_complete:
            known = [*op.scope.variables, *op.scope.lets, *arguments]
            message = f"'{word}' is no dtype or dim of the whole call, argument, number or C++ name"
            raise Mistake(position, message, suggest(word, known))
        else:
            raise AlreadyReported


def instanced(name: Text, op: CallScope) -> e.Instanced:
    """A dim, an argument or a `let`, as a template argument."""
    expression = parse_expression(name)
    subject = Checker(expression, op.scope).expect(expression.tree, Kind.INT, Kind.BOOL)
    if listed := op.instances.get(name.value):
        options = dict.fromkeys(_option(text, subject.kind) for text in listed)
        return e.Instanced(subject.kind, subject, tuple(options))
    if subject.kind is Kind.BOOL:
        both = (e.Constant(Kind.BOOL, False), e.Constant(Kind.BOOL, True))
        return e.Instanced(Kind.BOOL, subject, both)
    message = f"nothing says for which values of {name.value} to instantiate the template"
    hint = f"make the kernel an item of a list, with `instances: {{{name.value}: [64, 128]}}`"
    raise Mistake(name.position, message, hint)


def _option(text: Text, kind: Kind) -> e.Constant:
    if kind is Kind.BOOL and text.value.lower() in ("true", "false"):
        return e.Constant(kind, text.value.lower() == "true")
    if kind is Kind.INT and re.fullmatch(_INTEGER, text.value):
        return e.Constant(kind, int(text.value))
    wanted = "an integer" if kind is Kind.INT else "true or false"
    raise Mistake(text.position, f"'{text.value}' is not {wanted}", "write each value out")


class _CallChecker(Checker):
    def __init__(self, expression: Expression, kernel: Kernel, op: CallScope) -> None:
        super().__init__(expression, op.scope)
        self.kernel, self.op = kernel, op
        self.values |= {value.name: value for value in op.outputs}
        self.is_python = kernel.origin is Origin.PYTHON

    def need_headers(self, node: ast.expr, what: str) -> None:
        _need_headers(self.kernel, self.op, self.mistake(node, "").position, what)

    def kernel_with_call(self) -> Kernel:
        tree = self.expression.tree
        picks = self.picks(tree.slice) if isinstance(tree, ast.Subscript) else ()
        node = tree.value if isinstance(tree, ast.Subscript) else tree
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            raise self.mistake(node, "expected one call", "write `fn(x, y)` or `fn(x, y)[0]`")
        passed = [self.passed(argument, index) for index, argument in enumerate(node.args)]
        for keyword in node.keywords:
            name = self.expression.name(keyword)
            if not self.is_python or not is_identifier(name) or name in (p.keyword for p in passed):
                message = "only a Python function takes `name=value`, once for each name"
                raise self.mistake(keyword, message, "pass it by position")
            passed.append(replace(self.passed(keyword.value, len(passed)), keyword=name))
        self.check_outputs_are_passed(node, passed)
        return replace(self.kernel, arguments=tuple(passed), picks=picks, takes_the_schema=False)

    def picks(self, node: ast.expr) -> tuple[int, ...]:
        if not self.is_python:
            self.need_headers(node, "picking from what it returns")
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        picks, returns = tuple(map(self.fixed_integer, parts)), self.scope.schema.returns
        if not picks or min(picks) < 0:
            raise self.mistake(node, "expected the places of items", "count them from 0")
        if any(result in self.op.outputs for result in returns):
            message = "a structured kernel fills its results, so there is nothing to pick"
            raise self.mistake(node, message, "remove the index, or `structured`")
        if len(picks) != len(returns):
            message = f"this picks {len(picks)}, but the op returns {len(returns)}"
            raise self.mistake(node, message, "pick one item for each return")
        return picks

    def check_outputs_are_passed(self, node: ast.Call, passed: list[Passed]) -> None:
        whole = (outcome for one in passed for outcome in e.outcomes(one.expr))
        names = {outcome.name for outcome in whole if isinstance(outcome, e.ValueRef)}
        for name, entry in self.op.rules.results.items():
            is_set = all(isinstance(one, r.Filled | r.Absent) for one in r.branches(entry.rule))
            if name in self.values and name not in names and not is_set:
                message = f"the kernel is not given '{name}', so nothing would fill it"
                raise self.mistake(node, message, "add it to the call")

    def name(self, node: ast.Name, may_be_none: bool) -> Expr:
        spelling = self.expression.source(node)
        if "::" not in spelling:
            return super().name(node, may_be_none)
        if not _is_cpp_name(spelling):
            raise self.mistake(node, f"'{spelling}' is not a C++ name", "write `Mode::kSum`")
        self.need_headers(node, "a C++ name")
        return e.CppName(Kind.OTHER, spelling.removeprefix("::"))

    def passed(self, node: ast.expr, index: int) -> Passed:
        expr = self.check(node, may_be_none=True)
        outcomes = e.outcomes(expr)
        if isinstance(expr, e.ValueRef) and self.values[expr.name].flag_of:
            return Passed(self.values[expr.name], expr)
        if isinstance(node, ast.Name):
            own = find_name(self.expression.name(node), self.values)
            if own:
                return Passed(self.values[own], expr)
        if not self.is_python and any(outcome.kind is Kind.NONE for outcome in outcomes):
            self.need_headers(node, "`None`")
        has_item = any(isinstance(outcome, e.Item) for outcome in outcomes)
        if has_item and expr.kind is Kind.OTHER and not self.is_python:
            raise self.mistake(node, "an item of this type can't be passed", "pass the whole list")
        names = [outcome for outcome in outcomes if isinstance(outcome, e.CppName)]
        if names and names != outcomes:
            raise self.mistake(node, "one branch is a C++ name, and another is not", "use names")
        given = [self.values[one.name] for one in outcomes if isinstance(one, e.ValueRef)]
        types = {value.required_type for value in given}
        if expr.kind not in _TYPES and len(types) > 1:
            raise self.mistake(node, "the branches have different types", "give both the same")
        type_ = _TYPES.get(expr.kind) or next(iter(types), BaseType("str"))
        if expr.kind is Kind.TENSOR and any(v.is_mutated or v in self.op.outputs for v in given):
            type_ = BaseType("Tensor", WRITTEN)
        name = f"argument{index}"
        while name in self.scope.schema.values or name in self.values:
            name += "_"
        label = " ".join(self.expression.source(node).split())
        return Passed(
            Value(name, OptionalType(type_) if e.may_be_absent(expr) else type_, label), expr
        )
