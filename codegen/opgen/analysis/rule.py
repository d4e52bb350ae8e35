"""Turns one entry of `tensors` into a Rule."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from opgen.analysis.expressions import Checker, Scope
from opgen.analysis.signature import find_name
from opgen.diagnostics import suggest
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.dtypes import DTYPES, find_dtype
from opgen.model.expr import Expr, Kind
from opgen.model.project import TensorRule
from opgen.model.schema import Schema, Value
from opgen.syntax.expression import Expression

_EXAMPLE = "a rule looks like `T[N, 4]`, `int64[...]` or `like(x)`"


def bare_names(expression: Expression, schema: Schema) -> Iterator[tuple[ast.Name, Kind]]:
    """The variables that an input's rule binds."""
    for form in _branches(expression.tree):
        if not isinstance(form, ast.Subscript):
            continue
        places = [(node, Kind.DTYPE) for node in _branches(form.value)]
        for axis in _axes(form):
            is_group = isinstance(axis, ast.Starred)
            inner = axis.value if isinstance(axis, ast.Starred) else axis
            places.append((inner, Kind.INTS if is_group else Kind.INT))
        for node, kind in places:
            if isinstance(node, ast.Name):
                name = expression.name(node)
                is_dtype_name = kind is Kind.DTYPE and find_dtype(name)
                if name != "_" and not is_dtype_name and not find_name(name, schema.values):
                    yield node, kind


def _branches(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case (
            ast.IfExp(body=first, orelse=second)
            | ast.BinOp(op=ast.BitOr(), left=first, right=second)
        ):
            yield from _branches(first)
            yield from _branches(second)
        case _:
            yield node


def _axes(form: ast.Subscript) -> list[ast.expr]:
    return form.slice.elts if isinstance(form.slice, ast.Tuple) else [form.slice]


class RuleChecker(Checker):
    def __init__(
        self, expression: Expression, scope: Scope, value: Value, inputs: Mapping[str, TensorRule]
    ) -> None:
        super().__init__(expression, scope)
        self.value = value
        self.inputs = inputs
        self.is_input = value.name in self.values
        self.present.add(value.name)

    def rule(self, node: ast.expr) -> r.Rule:
        match node:
            case ast.IfExp():
                test = self.expect(node.test, Kind.BOOL)
                with self.assuming(test, True):
                    then = self.rule(node.body)
                with self.assuming(test, False):
                    return r.Conditional(test, then, self.rule(node.orelse))
            case ast.Constant(value=None):
                if self.is_input and not self.value.is_optional:
                    message = f"'{self.value.name}' can't be None"
                    raise self.mistake(node, message, "make it a `Tensor?`")
                return r.Absent()
            case ast.BinOp(op=ast.BitOr()):
                return self.either(node)
            case ast.Call(func=ast.Name(id="like"), args=[source], keywords=[]):
                return self.like(source)
            case ast.Call(func=ast.Name(id="zeros"), args=[inner], keywords=[]):
                if self.is_input:
                    raise self.mistake(node, "only a result can start as zeros", "remove `zeros`")
                return _zeroed(self.rule(inner))
            case ast.Subscript():
                return self.form(node)
        raise self.mistake(node, "this is not a tensor rule", _EXAMPLE)

    def either(self, node: ast.BinOp) -> r.Rule:
        if not self.is_input:
            raise self.mistake(node, "a result has one form", "choose with `A if condition else B`")
        forms: list[r.Form] = []
        for side in (node.left, node.right):
            rule = self.rule(side)
            if isinstance(rule, r.Conditional):
                raise self.mistake(side, "a conditional inside `|`", "write `A | B if c else C`")
            forms += r.forms(rule)  # `| None` only restates the schema's `?`
        if not forms:
            return r.Absent()
        return forms[0] if len(forms) == 1 else r.Either(tuple(forms))

    def like(self, node: ast.expr) -> r.Rule:
        source = self.check(node, may_be_none=not self.is_input and self.value.is_optional)
        is_list = self.value.is_list and not self.is_input
        if (
            not isinstance(source, e.ValueRef)
            or source.name == self.value.name
            or not self.values[source.name].holds_tensors
            or self.values[source.name].is_list != is_list
        ):
            wanted = "a `Tensor[]` argument" if is_list else "another tensor argument"
            raise self.mistake(node, f"`like` takes {wanted}", "write `like(x)`")
        if source.may_be_none:
            return r.Conditional(
                e.IsPresent(Kind.BOOL, source.name), r.Like(source.name), r.Absent()
            )
        if not self.is_input:
            return r.Like(source.name)
        # Sharing the rule keeps its dims bare, which lets both broadcast and lets vmap fold.
        entry = self.inputs.get(source.name)
        if entry and isinstance(entry.rule, r.Form) and r.Wildcard() not in entry.rule.axes:
            return entry.rule
        if entry and any(form.broadcasts for form in r.forms(entry.rule)):
            message = f"'{source.name}' is broadcast, and its rule can't be shared"
            raise self.mistake(node, message, "write this rule out, with `...` and named dims")
        shape = e.Property(Kind.INTS, source, "shape")
        return r.Form(e.Property(Kind.DTYPE, source, "dtype"), (shape,))

    def form(self, node: ast.Subscript) -> r.Form:
        if self.value.is_list and not self.is_input:
            hint = "write `like(xs)`, or leave the returns without rules and give a Meta kernel"
            raise self.mistake(node, "a rule can't say how long a returned list is", hint)
        nodes = _axes(node)
        axes = tuple(self.axis(axis) for axis in nodes)
        if r.Batch() in axes[1:]:
            place = nodes[axes.index(r.Batch(), 1)]
            raise self.mistake(place, "`...` must come first", "use a group, `*B`, elsewhere")
        open_ended = [
            place
            for place, axis in zip(nodes, axes, strict=True)
            if axis == r.Batch() or (isinstance(axis, e.Variable) and axis.kind is Kind.INTS)
        ]
        if self.is_input and len(open_ended) > 1:
            message = "an input can have one `...` or group, or its dims would be ambiguous"
            raise self.mistake(open_ended[1], message, "name the other dims one by one")
        return r.Form(self.dtype(node.value), axes)

    def dtype(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Name):
            name = self.expression.name(node)
            is_known = find_dtype(name) or find_name(name, self.known_names())
            if not is_known and self.scope.is_complete:
                variables = [n for n, kind in self.scope.variables.items() if kind is Kind.DTYPE]
                message = f"'{name}' is not a dtype, and no input binds it"
                raise self.mistake(node, message, suggest(name, [*variables, *DTYPES]))
        return self.expect(node, Kind.DTYPE)

    def axis(self, node: ast.expr) -> r.Axis:
        match node:
            case ast.Constant() if node.value is Ellipsis:
                has_batch = any(f.broadcasts for i in self.inputs.values() for f in r.forms(i.rule))
                if not self.is_input and not has_batch and self.scope.is_complete:
                    raise self.mistake(node, "no input has `...`", "give it to an input's rule")
                return r.Batch()
            case ast.Name(id="_"):
                if not self.is_input:
                    hint = "write `dynamic()` for a length that depends on the data"
                    raise self.mistake(node, "a result's dim can't be `_`", hint)
                return r.Wildcard()
            case ast.Starred():
                return self.expect(node.value, Kind.INTS)
            case ast.Call(func=ast.Name(id="dynamic"), args=[] | [_], keywords=[]):
                if self.is_input:
                    raise self.mistake(node, "only a result's dim can be dynamic", "write `_`")
                return r.Dynamic(self.expect(node.args[0], Kind.INT) if node.args else None)
        size = self.expect(node, Kind.INT)
        if isinstance(size, e.Constant) and isinstance(size.value, int) and size.value < 0:
            raise self.mistake(node, "a dim can't be negative", "write `_` for any size")
        return size


def _zeroed(rule: r.Rule) -> r.Rule:
    if isinstance(rule, r.Conditional):
        return r.Conditional(rule.test, _zeroed(rule.then), _zeroed(rule.otherwise))
    return r.Zeros(rule) if isinstance(rule, r.Form | r.Like) else rule
