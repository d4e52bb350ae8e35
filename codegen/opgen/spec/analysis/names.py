"""The names that an op's expressions may use: those that its inputs bind, `axes` and `let`."""

from __future__ import annotations

import ast
import keyword
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from opgen.model.dtypes import ALIASES, DTYPES, find_dtype
from opgen.model.expr import Expr, Kind, kind_of
from opgen.model.project import Rules, TensorRule
from opgen.model.rules import forms
from opgen.model.schema import Schema
from opgen.model.testing import BATCH
from opgen.spec import limits
from opgen.spec.analysis.expressions import Checker, Let, Scope
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.signature import find_name, find_value, is_identifier, split_names
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.expression import Expression, parse_expression

_VARIABLE_KINDS = {Kind.INT: "a dim", Kind.INTS: "a group of dims", Kind.DTYPE: "a dtype"}


def check_new_name(name: Text, taken: Collection[str]) -> None:
    text = name.value
    if not is_identifier(text) or keyword.iskeyword(text) or text.startswith("_"):
        raise Mistake(name.position, f"'{text}' can't be a name", "start with a letter")
    if len(text) > limits.MAX_NAME_LENGTH:
        raise Mistake(name.position, f"a name is past the limit of {limits.MAX_NAME_LENGTH}")
    if text in taken or text in ("grad", "torch", "inf") or find_dtype(text):
        raise Mistake(name.position, f"'{text}' already has a meaning", "use another name")


def spelling_of(dim: Text) -> str:
    """A listed dim, without a group's star. Editors turn three dots into one character."""
    return dim.value.removeprefix("*").replace("\N{HORIZONTAL ELLIPSIS}", BATCH)


def dims_by_spelling(rules: Rules) -> dict[str, str]:
    """Under `each`, `...` stands for a variable with a name of opgen's own."""
    return {BATCH if name == rules.item_shape else name: name for name in rules.dims}


def is_each(expression: Expression) -> bool:
    match expression.tree:
        case ast.Call(func=ast.Name(id="each")):
            return True
    return False


def axes_of(form: ast.Subscript) -> list[ast.expr]:
    return form.slice.elts if isinstance(form.slice, ast.Tuple) else [form.slice]


def has_batch(expression: Expression) -> bool:
    return any(getattr(node, "value", None) is Ellipsis for node in ast.walk(expression.tree))


def as_affine(node: ast.expr) -> tuple[ast.Name, int, int] | None:
    """NAME, a and b, if it is `a * NAME + b` with written integers and a > 0."""
    if isinstance(node, ast.Name):
        return node, 1, 0
    if not isinstance(node, ast.BinOp):
        return None
    for side, other in ((node.left, node.right), (node.right, node.left)):
        number = other.value if isinstance(other, ast.Constant) else None
        if type(number) is int and (inner := as_affine(side)):
            name, scale, offset = inner
            if isinstance(node.op, ast.Mult) and number > 0:
                scale, offset = scale * number, offset * number
            elif isinstance(node.op, ast.Add):
                offset += number
            elif isinstance(node.op, ast.Sub) and side is node.left:
                offset -= number
            else:
                return None
            return (name, scale, offset) if max(scale, abs(offset)) < 2**31 else None
    return None


class Variables:
    """What the rules of an op's inputs bind."""

    def __init__(
        self, inputs: list[Expression], taken: Collection[str], diagnostics: Diagnostics
    ) -> None:
        self.kinds: dict[str, Kind] = {}
        places = [
            (expression, node, kind, is_bare)
            for expression in inputs
            for node, kind, is_bare in _places(expression.tree)
            if expression.name(node) != "_" and not find_name(expression.name(node), taken)
            if not (kind is Kind.DTYPE and find_dtype(expression.name(node)))
        ]
        bare = {expression.name(node) for expression, node, _, is_bare in places if is_bare}
        shared = set()
        for expression, node, kind, is_bare in places:
            if is_bare or expression.name(node) not in bare:
                with diagnostics.collect():
                    self._add(expression, node, kind)
                if not is_each(expression):
                    shared.add(expression.name(node))
        self.affine = frozenset(self.kinds.keys() - bare)
        # Unless another input has it, `...` is one more name for each item to bind.
        self.item_shape = ""
        batched = list(filter(has_batch, inputs))
        if batched and all(map(is_each, batched)):
            self.item_shape = "shape"
            while self.item_shape in (*taken, *self.kinds):
                self.item_shape += "_"
            self.kinds[self.item_shape] = Kind.INTS
        self.shared = {name: kind for name, kind in self.kinds.items() if name in shared}
        self.of_items = {name: kind for name, kind in self.kinds.items() if name not in shared}

    def _add(self, expression: Expression, node: ast.Name, kind: Kind) -> None:
        name = expression.name(node)
        if not name.isascii() or name.startswith("__"):
            raise expression.mistake(node, f"'{name}' can't name a variable", "use letters")
        # Taken for a variable, a mistyped `flaot32` would let every dtype through.
        if kind is Kind.DTYPE and len(name) > 1 and name[0].islower() and name.islower():
            hint = f"{suggest(name, [*DTYPES, *ALIASES])} (a variable starts in upper case)"
            raise expression.mistake(node, f"'{name}' is not a dtype", hint)
        if (first := self.kinds.setdefault(name, kind)) is not kind:
            message = f"'{name}' is {_VARIABLE_KINDS[first]} elsewhere"
            raise expression.mistake(node, message, "use another name")


def _places(rule: ast.expr) -> Iterator[tuple[ast.Name, Kind, bool]]:
    """Each name that stands where it could be bound, and whether it stands there alone."""
    for form in _branches(rule):
        dtypes, axes = [], []
        if isinstance(form, ast.Subscript):
            dtypes, axes = [form.value], axes_of(form)
        elif isinstance(form, ast.Call):
            dtypes = [keyword.value for keyword in form.keywords if keyword.arg == "dtype"]
        for node in (branch for dtype in dtypes for branch in _branches(dtype)):
            if isinstance(node, ast.Name):
                yield node, Kind.DTYPE, True
        for axis in axes:
            if isinstance(axis, ast.Starred) and isinstance(axis.value, ast.Name):
                yield axis.value, Kind.INTS, True
            elif affine := as_affine(axis):
                yield affine[0], Kind.INT, affine[0] is axis


def _branches(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case (
            ast.IfExp(body=first, orelse=second)
            | ast.BinOp(op=ast.BitOr(), left=first, right=second)
        ):
            yield from _branches(first)
            yield from _branches(second)
        case ast.Call(func=ast.Name(id="each" | "permuted" | "rows" | "aligned"), args=[inner, *_]):
            yield from _branches(inner)
        case _:
            yield node


def read_axes(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> dict[str, str]:
    integers = [
        argument
        for argument in schema.arguments
        if kind_of(argument) in (Kind.INT, Kind.INTS) and len(argument.layers) <= 3
    ]
    tensors = [a for a in schema.arguments if a.is_tensor and not a.is_optional]
    axes = {}
    for key, text in fields.pairs("axes"):
        for name in split_names(key):
            with diagnostics.collect():
                axis = find_value(name, integers, "an `int` or `int[]` argument").name
                tensor = find_value(text, tensors, "a required tensor argument").name
                if axis in axes:
                    raise Mistake(name.position, f"'{axis}' is listed twice", "keep one")
                axes[axis] = tensor
    return axes


def check_axes_stay(
    fields: Fields, inputs: Mapping[str, TensorRule], diagnostics: Diagnostics
) -> None:
    batched = [name for name in inputs if any(f.broadcasts for f in forms(inputs[name].rule))]
    if len(batched) < 2:
        return
    for _, text in fields.pairs("axes"):
        if tensor := find_name(text.value, batched):
            message = f"'{tensor}' is broadcast, which would move its axes"
            diagnostics.error(text.position, message, "give the inputs a group, such as `*S`")


class _LetChecker(Checker):
    """Records the optional arguments that a `let` reads, for each use of the name to guard."""

    def __init__(self, expression: Expression, scope: Scope) -> None:
        super().__init__(expression, scope)
        self.needs: set[str] = set()

    def need(self, node: ast.Name, name: str) -> None:
        if self.can_be_none(name):
            self.needs.add(name)


def with_lets(fields: Fields, scope: Scope, diagnostics: Diagnostics) -> Scope:
    for name, text in fields.pairs("let"):
        with diagnostics.collect():
            check_new_name(name, scope.schema.values)
            expression = parse_expression(text)
            checker = _LetChecker(expression, scope)
            expr = checker.expect(expression.tree, Kind.INT, Kind.BOOL, Kind.INTS, Kind.FLOAT)
            is_long = next(islice(expr.walk(), limits.MAX_LET_NODES, None), None)
            if is_long or _depth(expr) > limits.MAX_EXPRESSION_DEPTH:
                message = f"written out, '{name.value}' is past the limits of an expression"
                raise Mistake(name.position, message, "build on fewer names")
            scope = replace(
                scope, lets={**scope.lets, name.value: Let(expr, frozenset(checker.needs))}
            )
        if name.value not in scope.lets:
            scope = replace(scope, is_complete=False)
    return scope


def _depth(expr: Expr) -> int:
    return 1 + max(map(_depth, expr.children()), default=0)
