"""Gives names and kinds to the expressions of rules and conditions. Formulas extend this."""

from __future__ import annotations

import ast
import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import islice, pairwise

from opgen.model import expr as e
from opgen.model.dtypes import DTYPES, find_dtype
from opgen.model.expr import NUMBERS, Expr, Kind, kind_of
from opgen.model.schema import ListType, Schema, Value
from opgen.spec import limits
from opgen.spec.analysis.signature import find_name
from opgen.spec.diagnostics import AlreadyReported, Mistake, suggest
from opgen.spec.syntax.expression import Expression

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

_ATTRIBUTES = {
    "shape": Kind.INTS, "dtype": Kind.DTYPE, "device": Kind.DEVICE,
    **dict.fromkeys(e.DEVICE_TESTS, Kind.BOOL),
}  # fmt: skip
# Each with an example of its use.
_METHODS = {
    "size": "x.size(0)", "stride": "x.stride(0)", "dim": "x.dim()", "numel": "x.numel()",
    "is_contiguous": "x.is_contiguous()", "element_size": "x.element_size()",
}  # fmt: skip
FUNCTIONS = {
    "min": "min(a, b)", "max": "max(a, b)", "abs": "abs(a)", "len": "len(xs)",
    "cdiv": "cdiv(a, b)", "sum": "sum(x.shape)", "prod": "prod(x.shape)",
}  # fmt: skip

_ABOUT_DEVICES = "write `x.is_cpu`, `x.is_cuda` or `x.device == y.device`"
_ABOUT_DTYPES = (
    "list the dtypes under `dtypes`, or write `x.dtype in (float16, float32)` or `x.element_size()`"
)
# What torch has, and this language says in another way.
_INSTEAD = {
    "is_cuda": "write `x.is_cuda`, with no brackets",
    "is_cpu": "write `x.is_cpu`, with no brackets",
    "capability": "only a kernel's `when` can call `capability()`",
    "needs_grad": (
        "`needs_grad(x)` takes a tensor argument. It stands in a formula, a kernel's call or"
        " `when`, or the rule of a `saved` result or of scratch"
    ),
    "get_device": _ABOUT_DEVICES,
    "is_floating_point": _ABOUT_DTYPES,
    "is_complex": _ABOUT_DTYPES,
    "dynamic": "`dynamic()` is a whole dim of a result, or a branch of one: `T[N, dynamic()]`",
}


@dataclass(frozen=True)
class Let:
    expr: Expr
    needs: frozenset[str]  # the optional arguments that must be there where it is used


@dataclass(frozen=True)
class Scope:
    schema: Schema
    variables: Mapping[str, Kind]
    is_complete: bool = True  # false after a mistake that may have lost a variable
    lets: Mapping[str, Let] = field(default_factory=dict)
    axes: Mapping[str, str] = field(default_factory=dict)
    of_items: Mapping[str, Kind] = field(default_factory=dict)  # variables that only `each` sees
    has_needs_grad: bool = False
    has_capability: bool = False


class Checker:
    arithmetic_kinds: tuple[Kind, ...] = NUMBERS
    about_values = "a tensor's values can't be seen here: use its dims, `.numel()` or `.stride(i)`"

    def __init__(self, expression: Expression, scope: Scope) -> None:
        self.expression = expression
        self.scope = scope
        self.values = {argument.name: argument for argument in scope.schema.arguments}
        self.present: set[str] = set()  # optional values that can't be None at this point

    def mistake(self, node: ast.expr | ast.keyword, message: str, hint: str = "") -> Mistake:
        return self.expression.mistake(node, message, hint)

    def expect(self, node: ast.expr, *kinds: Kind) -> Expr:
        expr = self.check(node)
        if expr.kind not in kinds:
            message = f"expected {kinds[0].value}, but this is {expr.kind.value}"
            hint = f"write something that gives {kinds[0].value}"
            if kinds[0] is Kind.BOOL:
                hint = "compare it, as in `size > 0` or `bias is not None`"
            elif expr.kind is Kind.INTS:
                hint = "take one item with `[0]`, or spread a list in a rule with `*`"
            elif expr.kind is Kind.FLOAT:
                hint = "`//` divides integers"
            elif expr.kind is Kind.TENSOR and Kind.TENSOR not in self.arithmetic_kinds:
                hint = self.about_values
            raise self.mistake(node, message, hint)
        return expr

    def check(self, node: ast.expr, may_be_none: bool = False) -> Expr:
        match node:
            case ast.Constant():
                return self.constant(node, node.value)
            case ast.Name():
                return self.name(node, may_be_none)
            case ast.UnaryOp():
                return self.unary(node)
            case ast.BinOp() if type(node.op) in OPERATORS:
                left, right = self.check(node.left), self.check(node.right)
                return self.binary(node, OPERATORS[type(node.op)], left, right)
            case ast.BoolOp():
                return self.logical("and" if isinstance(node.op, ast.And) else "or", node.values)
            case ast.Compare():
                return self.comparisons(node)
            case ast.IfExp():
                return self.choice(node, may_be_none)
            case ast.Subscript():
                return self.subscript(node)
            case ast.List() | ast.Tuple() if any(isinstance(n, ast.Starred) for n in node.elts):
                return e.Joined(Kind.INTS, tuple(map(self.part_of_list, node.elts)))
            case ast.Starred():
                raise self.mistake(node, "`*` spreads only into a list", "write `[*S, 1]`")
            case ast.List() | ast.Tuple():
                return self.sequence(node.elts)
            case ast.Attribute():
                return self.attribute(node)
            case ast.Call():
                return self.call(node)
        hint = "use names, numbers, arithmetic, comparisons, calls and `a if c else b`"
        raise self.mistake(node, "this syntax is not part of the language", hint)

    def constant(self, node: ast.expr, value: object) -> Expr:
        if value is None:
            return e.Constant(Kind.NONE, None)
        if isinstance(value, bool):
            return e.Constant(Kind.BOOL, value)
        if isinstance(value, str) and value.isprintable():
            return e.Constant(Kind.STR, value)
        if isinstance(value, int) and abs(value) < 2**63:
            return e.Constant(Kind.INT, value)
        if isinstance(value, float) and not math.isnan(value):
            return e.Constant(Kind.FLOAT, value)
        raise self.mistake(node, "this literal can't be used", "use a 64-bit integer or a float")

    def known_names(self) -> list[str]:
        given = (name for name, value in self.values.items() if not value.flag_of)
        return [*given, *self.scope.variables, *self.scope.lets]

    def name(self, node: ast.Name, may_be_none: bool) -> Expr:
        spelling = self.expression.name(node)
        if (name := find_name(spelling, self.values)) and not self.values[name].flag_of:
            if not may_be_none:
                self.need(node, name)
            is_optional = may_be_none and self.can_be_none(name)
            value = e.ValueRef(kind_of(self.values[name]), name, is_optional)
            axes = self.scope.axes
            return e.wrapped_axis(value, axes[name]) if name in axes else value
        if let := self.scope.lets.get(spelling):
            for name in sorted(let.needs):
                self.need(node, name)
            return let.expr
        if spelling in self.scope.of_items:
            message = f"'{spelling}' differs from item to item, so only `each` rules can use it"
            raise self.mistake(node, message, "to share it, bind it in a rule without `each`")
        if spelling in self.scope.variables:
            return e.Variable(self.scope.variables[spelling], spelling)
        if dtype := find_dtype(spelling):
            return e.Constant(Kind.DTYPE, dtype)
        if spelling == "inf":
            return e.Constant(Kind.FLOAT, math.inf)
        if not self.scope.is_complete:
            raise AlreadyReported
        hint = suggest(spelling, self.known_names())
        if hint.startswith("choose"):
            hint += "; a dim must first stand bare in an input's rule"
        raise self.mistake(node, f"unknown name '{spelling}'", hint)

    def need(self, node: ast.Name, name: str) -> None:
        if self.can_be_none(name):
            hint = f"guard it with `{name} is not None`, in an `and`, an `or` or an `if`"
            raise self.mistake(node, f"'{name}' may be None here", hint)

    def can_be_none(self, name: str) -> bool:
        return self.values[name].is_optional and name not in self.present

    @contextmanager
    def assuming(self, test: Expr, outcome: bool) -> Iterator[None]:
        before = self.present
        self.present = before | _proves_present(test, outcome)
        yield
        self.present = before

    def unary(self, node: ast.UnaryOp) -> Expr:
        if isinstance(node.op, ast.Not):
            return e.Unary(Kind.BOOL, "not", self.expect(node.operand, Kind.BOOL))
        if isinstance(node.op, ast.Invert):
            raise self.mistake(node, "`~` needs a tensor", "write `not`")
        return self.signed(node, self.expect(node.operand, *self.arithmetic_kinds))

    def signed(self, node: ast.UnaryOp, operand: Expr) -> Expr:
        if isinstance(node.op, ast.UAdd):
            return operand
        if isinstance(operand, e.Constant) and isinstance(operand.value, int | float):
            return e.Constant(operand.kind, -operand.value)
        return e.Unary(Kind.FLOAT if operand.kind is Kind.SCALAR else operand.kind, "-", operand)

    def absolute(self, operand: ast.expr) -> Expr:
        value = self.expect(operand, *self.arithmetic_kinds)
        return e.Unary(Kind.FLOAT if value.kind is Kind.SCALAR else value.kind, "abs", value)

    def binary(self, node: ast.expr, operator: str, left: Expr, right: Expr) -> Expr:
        kinds = {left.kind, right.kind}
        if operator in ("//", "%", "/") and isinstance(right, e.Constant) and right.value == 0:
            raise self.mistake(node, "this divides by zero", "change the divisor")
        if operator in ("and", "or", "&", "|") and kinds == {Kind.BOOL}:
            return e.Binary(Kind.BOOL, "and" if operator in ("and", "&") else "or", left, right)
        if kinds <= set(NUMBERS):
            if operator in COMPARISONS:
                return e.Binary(Kind.BOOL, operator, left, right)
            if operator in ("+", "-", "*", "//", "%", "min", "max") and kinds == {Kind.INT}:
                return e.Binary(Kind.INT, operator, left, right)
            if operator == "**" and kinds == {Kind.INT} and not _is_negative(right):
                return e.Binary(Kind.INT, operator, left, right)
            if operator in ("+", "-", "*", "/", "//", "%", "**", "min", "max"):
                return e.Binary(Kind.FLOAT, operator, left, right)
        comparable = (Kind.BOOL, Kind.STR, Kind.DTYPE, Kind.DEVICE, Kind.INTS)
        if operator in ("==", "!=") and len(kinds) == 1 and left.kind in comparable:
            return e.Binary(Kind.BOOL, operator, left, right)
        message = f"`{operator}` can't take {left.kind.value} and {right.kind.value}"
        hint = "use operands of one kind"
        if Kind.TENSOR in kinds:
            hint = self.about_values
        elif Kind.DEVICE in kinds:
            hint = _ABOUT_DEVICES
        elif Kind.NONE in kinds:
            hint = "write `is None` or `is not None`"
        raise self.mistake(node, message, hint)

    def logical(self, operator: str, nodes: list[ast.expr]) -> Expr:
        result = self.expect(nodes[0], Kind.BOOL)
        for node in nodes[1:]:
            with self.assuming(result, operator == "and"):
                result = e.Binary(Kind.BOOL, operator, result, self.expect(node, Kind.BOOL))
        return result

    def comparisons(self, node: ast.Compare) -> Expr:
        check = cache(self.check)  # the middle of a chain stands in two comparisons
        pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
        parts = [self.compare(operator, left, right, check) for operator, (left, right) in pairs]
        chain = reduce(lambda a, b: self.binary(node, "and", a, b), parts)
        if next(islice(chain.walk(), limits.MAX_EXPRESSION_NODES, None), None):
            message = (
                f"written out, this is past the limit of {limits.MAX_EXPRESSION_NODES:,} terms"
            )
            raise self.mistake(node, message, "don't nest `in` or chains of comparisons so deep")
        return chain

    def compare(
        self, operator: ast.cmpop, left: ast.expr, right: ast.expr, check: Callable[..., Expr]
    ) -> Expr:
        if isinstance(operator, ast.Is | ast.IsNot):
            subject = e.outcomes(self.check(left, may_be_none=True))[0]
            if isinstance(subject, e.WrappedAxis):
                subject = subject.argument
            if (
                self.check(right).kind is not Kind.NONE
                or not isinstance(left, ast.Name)
                or not isinstance(subject, e.ValueRef | e.Grad | e.Tangent)
            ):
                raise self.mistake(left, "`is` compares an argument with None", "write `==`")
            test: Expr = e.IsPresent(Kind.BOOL, subject.name)
            if isinstance(subject, e.ValueRef) and self.values[subject.name].takes_none:
                test = e.Binary(Kind.BOOL, ">", e.Length(Kind.INT, subject), integer(0))
            return test if isinstance(operator, ast.IsNot) else e.Unary(Kind.BOOL, "not", test)
        if isinstance(operator, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple) or not 0 < len(right.elts) <= 64:
                raise self.mistake(right, "`in` needs a short, written list", "`D in (64, 128)`")
            subject = check(left)
            options = [self.binary(item, "==", subject, self.check(item)) for item in right.elts]
            test = reduce(lambda a, b: self.binary(left, "or", a, b), options)
            return test if isinstance(operator, ast.In) else e.Unary(Kind.BOOL, "not", test)
        return self.binary(left, OPERATORS[type(operator)], check(left), check(right))

    def choice(self, node: ast.IfExp, may_be_none: bool) -> Expr:
        test = self.expect(node.test, Kind.BOOL)
        with self.assuming(test, True):
            then = self.check(node.body, may_be_none)
        with self.assuming(test, False):
            otherwise = self.check(node.orelse, may_be_none)
        kinds = {then.kind, otherwise.kind}
        if may_be_none and len(kinds) > 1:
            kinds.discard(Kind.NONE)
        if len(kinds) > 1 and kinds <= set(NUMBERS):
            kinds = {Kind.FLOAT}
        if len(kinds) > 1:
            message = f"one branch is {then.kind.value}, and the other {otherwise.kind.value}"
            raise self.mistake(node, message, "give both the same kind")
        if kinds & {Kind.LIST, Kind.OTHER} and not may_be_none:
            raise self.mistake(node, "these can't be chosen between here", "move the `if` outwards")
        return e.Choice(kinds.pop(), test, then, otherwise)

    def part_of_list(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.Starred):
            return self.expect(node.value, Kind.INTS)
        return self.expect(node, Kind.INT)

    def sequence(self, nodes: list[ast.expr]) -> Expr:
        return e.Sequence(Kind.INTS, tuple(self.expect(node, Kind.INT) for node in nodes))

    def subscript(self, node: ast.Subscript) -> Expr:
        return self.index(node, self.expect(node.value, Kind.INTS, Kind.LIST))

    def index(self, node: ast.Subscript, sequence: Expr) -> Expr:
        if isinstance(node.slice, ast.Slice) and sequence.kind is Kind.INTS and not node.slice.step:
            ends = [self.bound(end) for end in (node.slice.lower, node.slice.upper)]
            return e.Slice(Kind.INTS, sequence, *ends)
        index = self.expect(node.slice, Kind.INT)
        if sequence.kind is Kind.INTS:
            kind = Kind.INT
        elif isinstance(sequence, e.ValueRef) and _is_flat(self.values[sequence.name]):
            kind = e.KINDS.get(self.values[sequence.name].base, Kind.OTHER)
        else:
            raise self.mistake(node, "this can't be indexed", "index a list argument")
        if isinstance(sequence, e.ValueRef) and isinstance(index, e.Constant):
            type_ = self.values[sequence.name].required_type
            size = type_.size if isinstance(type_, ListType) else None
            if size and not -size <= self.fixed_integer(node.slice) < size:
                message = f"'{sequence.name}' has {size} items"
                raise self.mistake(node.slice, message, "indices start at 0")
        return e.Item(kind, sequence, index)

    def bound(self, node: ast.expr | None) -> Expr | None:
        """A part of a slice."""
        return self.expect(node, Kind.INT) if node else None

    def fixed_integer(self, node: ast.expr) -> int:
        expr = self.expect(node, Kind.INT)
        if not isinstance(expr, e.Constant) or not isinstance(expr.value, int):
            raise self.mistake(node, "expected a written integer", "write a number, such as 0")
        return expr.value

    def attribute(self, node: ast.Attribute) -> Expr:
        name = self.expression.name(node)
        if isinstance(node.value, ast.Name) and node.value.id == "torch":
            if dtype := find_dtype(name):
                return e.Constant(Kind.DTYPE, dtype)
            raise self.mistake(node, f"'torch.{name}' is not a dtype", suggest(name, DTYPES))
        tensor = self.owner(node)
        if name == "ndim":
            return e.Length(Kind.INT, e.Property(Kind.INTS, tensor, "shape"))
        if name not in _ATTRIBUTES:
            hint = f"call it: `.{name}()`" if name in _METHODS else suggest(name, _ATTRIBUTES)
            raise self.mistake(node, f"unknown attribute '{name}'", _INSTEAD.get(name, hint))
        return e.Property(_ATTRIBUTES[name], tensor, name)

    def owner(self, node: ast.Attribute) -> Expr:
        owner = self.check(node.value)
        if owner.kind is Kind.TENSOR:
            return owner
        hints = {Kind.DEVICE: _ABOUT_DEVICES, Kind.DTYPE: _ABOUT_DTYPES}
        message = f"{owner.kind.value} has no attribute '{self.expression.name(node)}' here"
        raise self.mistake(node, message, hints.get(owner.kind, "only a tensor has attributes"))

    def call(self, node: ast.Call) -> Expr:
        if found := self.builtin(node):
            return found
        name = self.expression.source(node.func).rpartition(".")[2]
        message = f"'{name}' can't be called here, or not in this way"
        raise self.mistake(node, message, self.instead_of_call(node, name))

    def instead_of_call(self, node: ast.Call, name: str) -> str:
        if name in _INSTEAD:
            return _INSTEAD[name]
        if isinstance(node.func, ast.Attribute) and name not in _METHODS:
            # A loose match would take `.min()` or `.sin()` for a slip of `.dim()` or `.size()`.
            near = difflib.get_close_matches(name, _METHODS, n=1, cutoff=0.75)
            return suggest(name, near) if near else self.about_values
        usage = FUNCTIONS | _METHODS
        if name not in usage:
            return suggest(name, usage)
        if name in FUNCTIONS and any(self.check(part).kind is Kind.TENSOR for part in node.args):
            return self.about_values
        return f"write `{usage[name]}`"

    def builtin(self, node: ast.Call) -> Expr | None:
        if node.keywords:
            return None
        match node.func, node.args:
            case ast.Name(id="min" | "max" as name), [_, _, *_]:
                operands = [self.expect(operand, *NUMBERS) for operand in node.args]
                return reduce(lambda a, b: self.binary(node, name, a, b), operands)
            case ast.Name(id="capability"), [] if self.scope.has_capability:
                return e.Capability(Kind.INT)
            case ast.Name(id="needs_grad"), [ast.Name() as asked] if self.scope.has_needs_grad:
                flags = self.scope.schema.flags
                if flagged := find_name(self.expression.name(asked), flags):
                    return e.ValueRef(Kind.BOOL, flags[flagged])
            case ast.Name(id="abs"), [operand]:
                return self.absolute(operand)
            case ast.Name(id="len"), [operand]:
                return e.Length(Kind.INT, self.expect(operand, Kind.LIST, Kind.INTS))
            case ast.Name(id="cdiv"), [_, _]:
                return self.ceiling(node, *(self.expect(part, Kind.INT) for part in node.args))
            case ast.Name(id="sum" | "prod" as name), [operand]:
                return e.Unary(Kind.INT, name, self.expect(operand, Kind.INTS))
            case ast.Attribute(attr="element_size", value=owner), []:
                dtype = e.Property(Kind.DTYPE, self.expect(owner, Kind.TENSOR), "dtype")
                return e.Unary(Kind.INT, "itemsize", dtype)
            case ast.Attribute(attr="size" | "stride" as name, value=owner), [] | [_]:
                tensor = self.expect(owner, Kind.TENSOR)
                sizes = e.Property(Kind.INTS, tensor, "shape" if name == "size" else "strides")
                if not node.args:
                    return sizes
                return e.Item(Kind.INT, sizes, self.expect(node.args[0], Kind.INT))
            case ast.Attribute(attr="dim" | "numel" | "is_contiguous" as name, value=owner), []:
                tensor = self.expect(owner, Kind.TENSOR)
                if name == "dim":
                    return e.Length(Kind.INT, e.Property(Kind.INTS, tensor, "shape"))
                return e.Property(Kind.INT if name == "numel" else Kind.BOOL, tensor, name)
        return None

    def ceiling(self, node: ast.Call, dividend: Expr, divisor: Expr) -> Expr:
        match divisor:
            case e.Constant(value=int(size)) if size > 0:  # the form that tracing knows best
                padded = e.Binary(Kind.INT, "+", dividend, integer(size - 1))
                return self.binary(node, "//", padded, divisor)
        floor = self.binary(node, "//", e.Unary(Kind.INT, "-", dividend), divisor)
        return e.Unary(Kind.INT, "-", floor)


def integer(value: int) -> Expr:
    return e.Constant(Kind.INT, value)


def _is_flat(value: Value) -> bool:
    return sum(isinstance(layer, ListType) for layer in value.layers) == 1


def _is_negative(expr: Expr) -> bool:
    if isinstance(expr, e.Unary):
        return expr.operator == "-"
    return isinstance(expr, e.Constant) and isinstance(expr.value, int) and expr.value < 0


def _proves_present(test: Expr, outcome: bool) -> set[str]:
    match test:
        case e.IsPresent() if outcome:
            return {test.name}
        case e.Unary(operator="not"):
            return _proves_present(test.operand, not outcome)
        case e.Binary(operator="and" | "or"):
            left, right = _proves_present(test.left, outcome), _proves_present(test.right, outcome)
            return left | right if outcome == (test.operator == "and") else left & right
    return set()
