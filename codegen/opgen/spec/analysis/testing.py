"""`test`: the sizes and values to draw, and the checks to waive."""

from __future__ import annotations

import ast
from dataclasses import replace

from opgen.model import expr as e
from opgen.model.expr import NUMBERS, Expr, Kind
from opgen.model.project import Rules, size_names
from opgen.model.rules import is_single
from opgen.model.schema import Value
from opgen.model.testing import (
    Between,
    Choices,
    Domain,
    Longest,
    Mixture,
    Part,
    Range,
    Testing,
    expressions_of,
    parts_of,
)
from opgen.spec import keys
from opgen.spec.analysis.batching import forms_of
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
    sizes, most, waived = {}, {}, {}
    values: dict[str, Domain] = {}
    if scope.is_complete:
        for name, node in _entries(test, "sizes"):
            with diagnostics.collect():
                sizes[_size_name(name, scope, rules)] = _sizes(node)
        for name, node in _entries(test, "most"):
            with diagnostics.collect():
                assert isinstance(node, Text)
                most[_size_name(name, scope, rules)] = _size(node)
    for name, node in _entries(test, "values"):
        with diagnostics.collect():
            if "samples" in fields:
                message = "an op with `samples` takes its values from there"
                raise Mistake(name.position, message, "remove one of the two")
            argument = find_value(name, scope.schema.arguments, "an argument")
            values[argument.name] = _domain(node, argument, scope, rules)
    for name, node in _entries(test, "values"):
        if isinstance(domain := values.get(name.value), Longest) and scope.is_complete:
            with diagnostics.collect():
                _check_is_offsets(domain.tensor, values, node)
    unchecked = set()
    for name in test.texts("unchecked"):
        with diagnostics.collect():
            results = (*scope.schema.fresh_returns, *scope.schema.mutated)
            unchecked.add(find_value(name, results, "a result, or a mutated argument").name)
    if test.flag("batch_invariant") and not (fields.texts("batchable") or _is_pointwise(fields)):
        hint = "name the batch's dim under `batchable`"
        diagnostics.error(test.at("batch_invariant"), "nothing says which dim is the batch", hint)
    if "waive" in test:
        with diagnostics.collect():
            reasons = read_fields(test.nodes["waive"], keys.WAIVE, diagnostics)
            waived = {check: " ".join(reasons.word(check).split()) for check in reasons.nodes}
            for check, _ in _entries(test, "waive"):
                if check.value in keys.WAIVE.keys and not waived.get(check.value):
                    raise Mistake(check.position, "a waiver needs a reason", "say why, in words")
    return Testing(sizes, values, waived, most, frozenset(unchecked), test.flag("batch_invariant"))


def _is_pointwise(fields: Fields) -> bool:
    return any(tag.value == "pointwise" for tag in fields.texts("tags"))


def _check_is_offsets(tensor: str, values: dict[str, Domain], node: Node) -> None:
    domain = values.get(tensor)
    if not isinstance(domain, Range) or domain.arrangement != "offsets":
        hint = f"add `{tensor}: offsets(N)`, with the total length for N"
        raise Mistake(node.position, f"'{tensor}' is not drawn as offsets", hint)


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


def _size(text: Text) -> int:
    if not (text.value.isascii() and text.value.isdecimal() and len(text.value) < 13):
        raise Mistake(text.position, f"'{text.value}' is not a size", "write one like 4096")
    if int(text.value) == 0:
        raise Mistake(text.position, "a size must be positive", "the `empty` check tries 0")
    return int(text.value)


def _sizes(node: Node) -> tuple[int, ...]:
    if not texts(node):
        raise Mistake(node.position, "no size is listed", "list one, such as 4096")
    return tuple(dict.fromkeys(map(_size, texts(node))))


def _domain(node: Node, argument: Value, scope: Scope, rules: Rules) -> Domain:
    kind = e.KINDS.get(argument.base, Kind.OTHER)
    if kind not in _CHOICES:
        message = f"values can't be given for a {argument.base}"
        raise Mistake(node.position, message, "name `samples` instead")
    if not (items := texts(node)):
        raise Mistake(node.position, "no value is listed", _FORMS)
    may_be_span = len(items) == 1 and kind in (*NUMBERS, Kind.TENSOR)
    if not may_be_span or not (found := _read_form(items[0], kind, scope)):
        return Choices(tuple(_choice(text, kind, argument, scope) for text in items))
    if isinstance(found, Longest) and e.kind_of(argument) is not Kind.INT:
        message = f"`longest` gives one integer, and '{argument.name}' is a {argument.type}"
        raise Mistake(items[0].position, message, "write `range(start, stop)`")
    is_whole = kind is Kind.INT or (
        kind is Kind.TENSOR and not can_be_floating(argument.name, rules)
    )
    for part in parts_of(found):
        has_fraction = isinstance(part, Choices) and any(x.kind is Kind.FLOAT for x in part.items)
        if is_whole and (isinstance(part, Between) or has_fraction):
            message = f"'{argument.name}' holds integers"
            raise Mistake(items[0].position, message, "write `range(start, stop)`")
        if isinstance(part, Range) and part.dim is not None:
            _check_dim(part.dim, argument, rules, items[0])
        _check_span(part, items[0], kind, is_mixed=isinstance(found, Mixture))
    return found


def _check_dim(dim: int, argument: Value, rules: Rules, text: Text) -> None:
    for form in forms_of(argument.name, rules) or ():
        if all(map(is_single, form.axes)) and not -len(form.axes) <= dim < len(form.axes):
            raise Mistake(text.position, f"'{argument.name}' has no dim {dim}", "write `dim=-1`")


def _check_span(part: Part, text: Text, kind: Kind, is_mixed: bool) -> None:
    how = part.arrangement if isinstance(part, Range) else ""
    if how and kind is not Kind.TENSOR:
        message = f"`{how}` is for the values of a tensor"
        raise Mistake(text.position, message, "write `range(start, stop)`")
    if how in ("sorted", "offsets") and is_mixed:
        message = f"a mixture would break the order of `{how}`"
        raise Mistake(text.position, message, "name `samples`, a function that makes whole calls")
    match () if isinstance(part, Choices) else expressions_of(part):
        case (e.Constant(value=int() | float() as a), e.Constant(value=int() | float() as b)):
            if a >= b:
                raise Mistake(text.position, "this is empty", "put the lower bound first")


def _read_form(text: Text, kind: Kind, scope: Scope) -> Domain | None:
    """None for a single choice."""
    expression = parse_expression(text)
    checker = _ValueChecker(expression, scope)

    def parts(node: ast.expr) -> list[Part]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            return [*parts(node.left), *parts(node.right)]
        items = node.elts if isinstance(node, ast.List) and node.elts else [node]
        choices = (checker.expect(item, *_CHOICES[kind]) for item in items)
        return [_span(node, checker) or Choices(tuple(choices))]

    match expression.tree:
        case ast.BinOp(op=ast.BitOr()):
            return Mixture(tuple(parts(expression.tree)))
        case ast.Call(func=ast.Name(id="longest"), args=[ast.Name() as name], keywords=[]):
            spelling = Text(expression.name(name), checker.mistake(name, "").position)
            tensors = [one for one in scope.schema.arguments if one.is_tensor]
            return Longest(find_value(spelling, tensors, "a tensor argument").name)
    return _span(expression.tree, checker)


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
            return _arranged(inner, checker, how)
        case "distinct", [ast.Call(func=ast.Name(id="range")) as inner], [
            ast.keyword(arg="dim", value=dim)
        ]:
            return replace(_arranged(inner, checker, "distinct"), dim=checker.fixed_integer(dim))
        case "between", [low, high], []:
            return Between(checker.expect(low, *NUMBERS), checker.expect(high, *NUMBERS))
        case name, _, _ if name in FUNCTIONS:
            return None
    raise checker.mistake(call, "these are not values that can be drawn", _FORMS)


def _arranged(call: ast.Call, checker: Checker, how: str) -> Range:
    span = _span(call, checker)
    assert isinstance(span, Range)
    return replace(span, arrangement=how)


def _choice(text: Text, kind: Kind, argument: Value, scope: Scope) -> Expr:
    if text.is_null or (text.value == "None" and not text.style):
        if kind is Kind.TENSOR or not argument.is_optional or argument.is_list:
            raise Mistake(text.position, "None is not a choice here", "leave it out")
        return e.Constant(Kind.NONE, None)
    if kind is Kind.STR:
        return e.Constant(Kind.STR, text.value)
    if text.value in ("true", "false") and Kind.BOOL in _CHOICES[kind]:
        return e.Constant(Kind.BOOL, text.value == "true")
    if kind in (*NUMBERS, Kind.TENSOR) and _read_form(text, kind, scope):
        hint = "to mix several forms, join them with `|`, as in `range(N) | -100`"
        raise Mistake(text.position, "a list holds only single values", hint)
    expression = parse_expression(text)
    return _ValueChecker(expression, scope).expect(expression.tree, *_CHOICES[kind])
