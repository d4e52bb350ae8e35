"""Turns one entry of `tensors` into a Rule."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.dtypes import DTYPES, find_dtype
from opgen.model.expr import Expr, Kind
from opgen.model.project import TensorRule
from opgen.model.schema import BaseType, Value
from opgen.spec import limits
from opgen.spec.analysis.expressions import Checker, Scope, integer
from opgen.spec.analysis.names import Variables, as_affine, axes_of, is_each
from opgen.spec.analysis.signature import find_name
from opgen.spec.diagnostics import suggest
from opgen.spec.syntax.expression import Expression

_EXAMPLE = "a rule looks like `T[N, 4]`, `int64[...]` or `like(x)`"
_MOST_FORMS = 64  # that the conditional dims of one rule may multiply out to


def _outcomes(axis: ast.expr) -> list[ast.expr]:
    if isinstance(axis, ast.IfExp):
        return _outcomes(axis.body) + _outcomes(axis.orelse)
    return [axis]


def _is_unsized(axis: ast.expr) -> bool:
    match axis:
        case ast.Call(func=ast.Name(id="dynamic")) | ast.Name(id="_"):
            return True
    return False


def _chooses_a_form(axis: ast.expr) -> bool:
    """A conditional between numbers is an expression, but `dynamic()` and `_` are no numbers."""
    return isinstance(axis, ast.IfExp) and any(map(_is_unsized, _outcomes(axis)))


def _with_axis(form: ast.Subscript, old: ast.expr, new: ast.expr) -> ast.Subscript:
    axes = ast.Tuple([new if axis is old else axis for axis in axes_of(form)], ast.Load())
    return ast.copy_location(ast.Subscript(form.value, axes, ast.Load()), form)


def _arranged(form: r.Form, **changes: Any) -> r.Form:
    return replace(form, arrangement=replace(form.arrangement, **changes))


def _is_bare(form: r.Form) -> bool:
    return all(isinstance(axis, e.Variable | e.Constant | r.Batch) for axis in form.axes)


class RuleChecker(Checker):
    def __init__(
        self,
        expression: Expression,
        scope: Scope,
        variables: Variables,
        value: Value,
        inputs: Mapping[str, TensorRule],
    ) -> None:
        if is_each(expression):
            scope = replace(scope, variables=variables.kinds, of_items={})
        super().__init__(expression, scope)
        self.variables = variables
        self.value = value
        self.inputs = inputs
        self.is_input = value.name in self.values
        self.is_each = is_each(expression)
        self.present.add(value.name)
        self.lists: set[str] = set()  # that it is `like`

    def entry(self) -> TensorRule:
        node = self.expression.tree
        if not self.value.holds_tensors:
            return TensorRule(self.count(node), str(self.expression))
        match node:
            case ast.Call(func=ast.Name(id="each"), args=[inner], keywords=[]):
                if not self.value.is_list:
                    message = f"`each` is for a `Tensor[]`, which '{self.value.name}' is not"
                    raise self.mistake(node, message, "remove `each`")
                node = inner
        rule = self.rule(node)
        if self.is_input and len({form.arrangement for form in r.forms(rule)}) > 1:
            message = "an input arrives in one layout, whichever form it has"
            raise self.mistake(node, message, "put the layout round the whole rule")
        if self.value.is_list and not self.is_input:
            return self.listed_result(node, rule)
        return TensorRule(rule, str(self.expression), self.is_each or bool(self.lists))

    def count(self, node: ast.expr) -> r.Count:
        if self.value.type != BaseType("SymInt"):
            message = f"'{self.value.name}' is `{self.value.type}`, which tracing can't leave open"
            raise self.mistake(node, message, "return a `SymInt`")
        match node:
            case ast.Call(func=ast.Name(id="dynamic"), args=[] | [_], keywords=[]):
                return r.Count(r.Dynamic(self.bound(next(iter(node.args), None))))
        raise self.mistake(node, "this is not a rule for a `SymInt`", "write `dynamic(N)`")

    def listed_result(self, node: ast.expr, rule: r.Rule) -> TensorRule:
        nodes = (part for expr in r.expressions(rule) for part in expr.walk())
        names = {part.name for part in nodes if isinstance(part, e.Variable)}
        if not any(r.forms(rule)) and names.isdisjoint(self.variables.of_items):
            return TensorRule(rule, str(self.expression))
        if r.Absent() in r.leaves(rule):
            raise self.mistake(node, "an item of a returned list can't be None", "remove the `if`")
        return TensorRule(r.map_leaves(rule, self.as_form), str(self.expression), is_each=True)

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
                return self.like(source, None)
            case ast.Call(func=ast.Name(id="like"), args=[source], keywords=[given]):
                if given.arg != "dtype":
                    raise self.mistake(given, "`like` takes only `dtype`", "`like(x, dtype=int8)`")
                return self.like(source, self.dtype(given.value))
            case ast.Call(func=ast.Name(id="zeros"), args=[inner], keywords=[]):
                return self.filled(node, inner, integer(0))
            case ast.Call(func=ast.Name(id="full"), args=[inner, value], keywords=[]):
                return self.filled(node, inner, self.expect(value, *e.NUMBERS, Kind.BOOL))
            case ast.Call(func=ast.Name(id="clone"), args=[source], keywords=[]):
                return self.cloned(node, source)
            case ast.Call(func=ast.Name(id="permuted"), args=[inner, order], keywords=[]):
                return r.map_leaves(self.rule(inner), lambda leaf: self.permuted(leaf, order))
            case ast.Call(func=ast.Name(id="rows"), args=[inner], keywords=[]):
                return r.map_leaves(self.rule(inner), self.rows)
            case ast.Call(func=ast.Name(id="aligned"), args=[inner, size], keywords=[]):
                return r.map_leaves(self.rule(inner), lambda leaf: self.aligned(leaf, size))
            case ast.Call(func=ast.Name(id="rows" | "aligned" as name)):
                example = "rows(T[N, D])" if name == "rows" else "aligned(T[N, D], 16)"
                raise self.mistake(node, f"`{name}` can't take these", f"write `{example}`")
            case ast.Call(func=ast.Name(id="each")):
                message = "`each` takes one rule, and stands round all of it"
                raise self.mistake(node, message, "write `each(T[N])`")
            case ast.Subscript() if any(map(_chooses_a_form, axes_of(node))):
                return self.rule(self.lifted(node))
            case ast.Subscript():
                return self.form(node)
        raise self.mistake(node, "this is not a tensor rule", _EXAMPLE)

    def lifted(self, form: ast.Subscript) -> ast.IfExp:
        """Turns `T[k if c else dynamic()]` into `T[k] if c else T[dynamic()]`."""
        choices = list(filter(_chooses_a_form, axes_of(form)))
        if math.prod(len(_outcomes(axis)) for axis in choices) > _MOST_FORMS:
            message = f"written out, this rule is past the limit of {_MOST_FORMS} forms"
            raise self.mistake(form, message, "put one `if` round the whole rule")
        first = choices[0]
        assert isinstance(first, ast.IfExp)
        then, otherwise = (_with_axis(form, first, side) for side in (first.body, first.orelse))
        return ast.copy_location(ast.IfExp(first.test, then, otherwise), form)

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

    def filled(self, node: ast.expr, inner: ast.expr, value: Expr) -> r.Rule:
        if self.is_input:
            message = "only a result can start as zeros, or at a value"
            raise self.mistake(node, message, "keep only the rule inside")
        rule = self.rule(inner)
        if any(isinstance(branch, r.Filled) for branch in r.branches(rule)):
            raise self.mistake(node, "this starts at two values", "keep one")
        if value.kind is Kind.BOOL:
            value = e.Choice(Kind.INT, value, integer(1), integer(0))
        return r.map_leaves(rule, lambda leaf: r.Filled(leaf, value))

    def cloned(self, node: ast.expr, source: ast.expr) -> r.Rule:
        if self.is_input or self.value.is_list:
            message = "only a result or scratch that is one tensor can start as a copy"
            raise self.mistake(node, message, "write `like(x)`")
        rule, original = self.like(source, None), self.check(source, may_be_none=True)
        return r.map_leaves(rule, lambda leaf: r.Filled(leaf, original))

    def permuted(self, leaf: r.Form | r.Like, node: ast.expr) -> r.Form:
        if not isinstance(node, ast.List | ast.Tuple):
            raise self.mistake(node, "expected a written list", "`permuted(T[N, D], [1, 0])`")
        order = tuple(map(self.fixed_integer, node.elts))
        form = self.as_form(leaf)
        source = self.inputs.get(leaf.name) if isinstance(leaf, r.Like) else None
        forms = r.forms(source.rule) if source else [form]
        ranks = {len(f.axes) if all(map(r.is_single, f.axes)) else None for f in forms}
        if len(ranks) != 1 or (rank := ranks.pop()) is None:
            raise self.mistake(node, "`permuted` needs a fixed number of dims", "name each dim")
        if sorted(order) != list(range(rank)):
            message = f"the order must hold each of the {rank} dims once"
            raise self.mistake(node, message, "count from 0, and put the outermost first")
        return _arranged(form, order=() if order == tuple(range(rank)) else order)

    def rows(self, leaf: r.Form | r.Like) -> r.Form:
        return _arranged(self.as_form(leaf), is_rows=self.is_input)  # a result has fixed strides

    def aligned(self, leaf: r.Form | r.Like, node: ast.expr) -> r.Form:
        size = self.fixed_integer(node)
        if size.bit_count() != 1 or not 0 < size <= limits.MAX_ALIGNMENT:
            message = f"an alignment is a power of two, up to {limits.MAX_ALIGNMENT} bytes"
            raise self.mistake(node, message, "write `aligned(T[N, D], 16)`")
        form = self.as_form(leaf)
        return _arranged(form, alignment=max(size, form.arrangement.alignment))

    def as_form(self, leaf: r.Form | r.Like) -> r.Form:
        if isinstance(leaf, r.Form):
            return leaf
        entry, source = self.inputs.get(leaf.name), e.ValueRef(Kind.TENSOR, leaf.name)
        arrangement = entry.arrangement if entry else r.Arrangement()
        arrangement = replace(arrangement, is_rows=arrangement.is_rows and self.is_input)
        is_single = not self.value.is_list and not self.is_input
        if is_single and entry and isinstance(entry.rule, r.Form) and _is_bare(entry.rule):
            # With the same bare dims, vmap can fold.
            return r.Form(leaf.dtype or entry.rule.dtype, entry.rule.axes, arrangement)
        self.refuse_if_broadcast(self.expression.tree, leaf.name)  # it would get the shape as given
        dtype = leaf.dtype or e.Property(Kind.DTYPE, source, "dtype")
        return r.Form(dtype, (e.Property(Kind.INTS, source, "shape"),), arrangement)

    def like(self, node: ast.expr, dtype: Expr | None) -> r.Rule:
        source = self.check(node, may_be_none=not self.is_input and self.value.is_optional)
        if self.value.is_list:
            wanted = "a `Tensor[]` argument"
            kinds = (Kind.LIST, Kind.TENSOR) if self.is_input or self.is_each else (Kind.LIST,)
        else:
            wanted, kinds = "another tensor argument", (Kind.TENSOR,)
        if (
            not isinstance(source, e.ValueRef)
            or source.name == self.value.name
            or not self.values[source.name].holds_tensors
            or source.kind not in kinds
        ):
            raise self.mistake(node, f"`like` takes {wanted}", "write `like(x)`")
        if source.kind is Kind.LIST:
            self.lists.add(source.name)
        like, entry = r.Like(source.name, dtype), self.inputs.get(source.name)
        if not self.is_input:
            is_repeated = self.value.is_list and source.kind is Kind.TENSOR
            is_arranged = entry and replace(entry.arrangement, is_rows=False)
            rule = self.as_form(like) if is_repeated or is_arranged else like
            is_given = e.IsPresent(Kind.BOOL, source.name)
            return r.Conditional(is_given, rule, r.Absent()) if source.may_be_none else rule
        # Sharing the rule keeps its dims bare, which lets both broadcast and lets vmap fold.
        if entry and isinstance(entry.rule, r.Form) and r.Wildcard() not in entry.rule.axes:
            return replace(entry.rule, dtype=dtype or entry.rule.dtype)
        self.refuse_if_broadcast(node, source.name)
        return self.as_form(like)

    def refuse_if_broadcast(self, node: ast.expr, name: str) -> None:
        if name in self.inputs and any(f.broadcasts for f in r.forms(self.inputs[name].rule)):
            message = f"'{name}' is broadcast, and its rule can't be shared"
            raise self.mistake(node, message, "write this rule out, with `...` and named dims")

    def form(self, node: ast.Subscript) -> r.Form:
        if self.value.is_list and not self.is_input and not self.is_each:
            hint = "write `like(xs)`, or `each(...)` with a dim of an input's `each`"
            raise self.mistake(node, "this rule can't say how long a returned list is", hint)
        nodes = axes_of(node)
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
            is_known = find_dtype(name) or find_name(
                name, [*self.known_names(), *self.variables.kinds]
            )
            if not is_known and self.scope.is_complete:
                variables = [n for n, kind in self.scope.variables.items() if kind is Kind.DTYPE]
                message = f"'{name}' is not a dtype, and no input binds it"
                raise self.mistake(node, message, suggest(name, [*variables, *DTYPES]))
        return self.expect(node, Kind.DTYPE)

    def axis(self, node: ast.expr) -> r.Axis:
        match node:
            case ast.Constant() if node.value is Ellipsis:
                if self.is_each and self.variables.item_shape:
                    return e.Variable(Kind.INTS, self.variables.item_shape)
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
        if self.is_input and (affine := as_affine(node)):
            name = self.expression.name(affine[0])
            if name in self.variables.affine:
                return e.Affine(Kind.INT, e.Variable(Kind.INT, name), *affine[1:])
        if isinstance(size, e.Constant) and isinstance(size.value, int) and size.value < 0:
            raise self.mistake(node, "a dim can't be negative", "write `_` for any size")
        return size
