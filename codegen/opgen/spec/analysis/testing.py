"""`test`: the sizes and values to draw, and the checks to waive."""

from __future__ import annotations

import ast
from dataclasses import replace

from opgen.model import expr as e
from opgen.model.expr import NUMBERS, Expr, Kind
from opgen.model.project import Rules, size_names
from opgen.model.schema import Value
from opgen.model.testing import Between, Choices, Domain, Range, Testing, expressions_of
from opgen.spec import keys
from opgen.spec.analysis.dtypes import can_be_floating
from opgen.spec.analysis.expressions import FUNCTIONS, Checker, Scope, integer
from opgen.spec.analysis.fields import Fields, read_fields, texts
from opgen.spec.analysis.signature import find_name, find_value, split_names
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.syntax.document import Node, Text
from opgen.spec.syntax.expression import parse_expression

_FORMS = "write `range(N)`, `range(1, N)`, `between(0, 1)` or a list of choices"
# What a choice may be, by the argument's type.
_CHOICES = {
    Kind.INT: (Kind.INT,),
    Kind.FLOAT: (Kind.FLOAT, Kind.INT),
    Kind.SCALAR: NUMBERS,
    Kind.TENSOR: (*NUMBERS, Kind.BOOL),
    Kind.BOOL: (Kind.BOOL,),
    Kind.STR: (Kind.STR,),
    Kind.DTYPE: (Kind.DTYPE,),
}


class _ValueChecker(Checker):
    about_values = (
        "`test.values` sees dims and other numbers, but not a tensor's values: write a bound"
        " from a dim, such as `N`, or name `samples`, a function that makes whole calls"
    )


def read_testing(fields: Fields, scope: Scope, rules: Rules, diagnostics: Diagnostics) -> Testing:
    test = Fields(fields.position)
    if "test" in fields:
        with diagnostics.collect():
            test = read_fields(fields.nodes["test"], keys.TEST, diagnostics)
    sizes, values, waived = {}, {}, {}
    if scope.is_complete:
        for name, node in _entries(test, "sizes"):
            with diagnostics.collect():
                sizes[_size_name(name, scope, rules)] = _sizes(node)
    for name, node in _entries(test, "values"):
        with diagnostics.collect():
            if "samples" in fields:
                message = "an op with `samples` takes its values from there"
                raise Mistake(name.position, message, "remove one of the two")
            argument = find_value(name, scope.schema.arguments, "an argument")
            values[argument.name] = _domain(node, argument, scope, rules)
    if "waive" in test:
        with diagnostics.collect():
            reasons = read_fields(test.nodes["waive"], keys.WAIVE, diagnostics)
            waived = {check: " ".join(reasons.word(check).split()) for check in reasons.nodes}
            for check, _ in _entries(test, "waive"):
                if check.value in keys.WAIVE.keys and not waived.get(check.value):
                    raise Mistake(check.position, "a waiver needs a reason", "say why, in words")
    return Testing(sizes, values, waived)


def _entries(test: Fields, key: str) -> list[tuple[Text, Node]]:
    table = test.table(key)
    entries = table.entries if table else ()
    return [(name, node) for names, node in entries for name in split_names(names)]


def _size_name(name: Text, scope: Scope, rules: Rules) -> str:
    known = size_names(scope.schema, rules)
    if found := find_name(name.value.removeprefix("*"), known):
        return found
    message = f"'{name.value}' is not a dim of any input, or an integer argument"
    raise Mistake(name.position, message, suggest(name.value, known))


def _sizes(node: Node) -> tuple[int, ...]:
    for text in texts(node):
        if not (text.value.isascii() and text.value.isdecimal() and len(text.value) < 13):
            raise Mistake(text.position, f"'{text.value}' is not a size", "write one like 4096")
        if int(text.value) == 0:
            raise Mistake(text.position, "a size must be positive", "the `empty` check tries 0")
    if not texts(node):
        raise Mistake(node.position, "no size is listed", "list one, such as 4096")
    return tuple(dict.fromkeys(int(text.value) for text in texts(node)))


def _domain(node: Node, argument: Value, scope: Scope, rules: Rules) -> Domain:
    kind = e.KINDS.get(argument.base, Kind.OTHER)
    if kind not in _CHOICES:
        message = f"values can't be given for a {argument.base}"
        raise Mistake(node.position, message, "name `samples` instead")
    if not (items := texts(node)):
        raise Mistake(node.position, "no value is listed", _FORMS)
    may_be_span = len(items) == 1 and kind in (*NUMBERS, Kind.TENSOR)
    span = _read_span(items[0], scope) if may_be_span else None
    if span:
        is_whole = kind is Kind.INT or (
            kind is Kind.TENSOR and not can_be_floating(argument.name, rules)
        )
        if isinstance(span, Between) and is_whole:
            message = f"'{argument.name}' holds integers"
            raise Mistake(items[0].position, message, "write `range(start, stop)`")
        if isinstance(span, Range) and span.arrangement and kind is not Kind.TENSOR:
            message = f"`{span.arrangement}` is for the values of a tensor"
            raise Mistake(items[0].position, message, "write `range(start, stop)`")
        match expressions_of(span):
            case (e.Constant(value=int() | float() as a), e.Constant(value=int() | float() as b)):
                if a >= b:
                    raise Mistake(items[0].position, "this is empty", "put the lower bound first")
        return span
    return Choices(tuple(_choice(text, kind, argument, scope) for text in items))


def _read_span(text: Text, scope: Scope) -> Range | Between | None:
    expression = parse_expression(text)
    return _span(expression.tree, _ValueChecker(expression, scope))


def _span(call: ast.expr, checker: Checker) -> Range | Between | None:
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        return None
    match call.func.id, call.args, call.keywords:
        case "range", [end], []:
            return Range(integer(0), checker.expect(end, Kind.INT))
        case "range", [start, end], []:
            return Range(checker.expect(start, Kind.INT), checker.expect(end, Kind.INT))
        case "offsets", [total], []:
            stop = e.Binary(Kind.INT, "+", checker.expect(total, Kind.INT), integer(1))
            return Range(integer(0), stop, "offsets")
        case "sorted" | "distinct" as how, [ast.Call(func=ast.Name(id="range")) as inner], []:
            span = _span(inner, checker)
            assert isinstance(span, Range)
            return replace(span, arrangement=how)
        case "between", [low, high], []:
            return Between(checker.expect(low, *NUMBERS), checker.expect(high, *NUMBERS))
        case name, _, _ if name in FUNCTIONS:
            return None
    raise checker.mistake(call, "these are not values that can be drawn", _FORMS)


def _choice(text: Text, kind: Kind, argument: Value, scope: Scope) -> Expr:
    if text.is_null or (text.value == "None" and not text.style):
        if kind is Kind.TENSOR or not argument.is_optional or argument.is_list:
            raise Mistake(text.position, "None is not a choice here", "leave it out")
        return e.Constant(Kind.NONE, None)
    if kind is Kind.STR:
        return e.Constant(Kind.STR, text.value)
    if text.value in ("true", "false") and Kind.BOOL in _CHOICES[kind]:
        return e.Constant(Kind.BOOL, text.value == "true")
    expression = parse_expression(text)
    return _ValueChecker(expression, scope).expect(expression.tree, *_CHOICES[kind])
