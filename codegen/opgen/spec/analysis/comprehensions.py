"""Lists in formulas: comprehensions, and the items of any list."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from opgen.model import expr as e
from opgen.model.expr import Expr, Kind
from opgen.model.schema import BaseType, ListType, OptionalType, Type, Value
from opgen.spec.analysis.expressions import Checker
from opgen.spec.analysis.signature import find_name, is_identifier

_BASES = {Kind.TENSOR: "Tensor", Kind.INT: "int", Kind.FLOAT: "float", Kind.BOOL: "bool"}


class ListChecker(Checker):
    def check(self, node: ast.expr, may_be_none: bool = False) -> Expr:
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            return self.comprehension(node)
        return super().check(node, may_be_none)

    def item_type(self, listed: Expr) -> Type | None:
        """The type of a list's items, or None if this is no list of one kind.

        torch may give one.
        """
        match listed:
            case Expr(kind=Kind.INTS):
                return BaseType("int")
            case e.TorchCall() if listed.owner != e.ATTRIBUTE:
                return BaseType("Tensor")
            case e.Grad(kind=Kind.LIST) | e.Tangent(kind=Kind.LIST):
                return BaseType("Tensor")  # None only where the item is, which the guard is for
            case e.ValueRef(kind=Kind.LIST):
                return _element(self.values[listed.name])
            case e.OpCall(kind=Kind.LIST):
                return _element(listed.callee.returns[0])
            case e.Item(
                kind=Kind.LIST, sequence=e.OpCall() as call, index=e.Constant(value=int(i))
            ):
                return _element(call.callee.returns[i])
            case e.Slice():
                return self.item_type(listed.sequence)
            case e.Comprehension():
                return _common_type([listed.element])
            case e.Sequence():
                return _common_type(list(listed.items))
        return None

    def comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> Expr:
        loop, *others = node.generators
        if others or loop.is_async:
            raise self.mistake(node, "a comprehension can have one `for`", "pair lists with `zip`")
        names, nodes = self.loop_parts(loop)
        sources = [self.check(source) for source in nodes]
        with self.variables(names, list(map(self.source_type, nodes, sources))) as variables:
            condition = self.logical("and", loop.ifs) if loop.ifs else None
            with self.assuming(condition or e.Constant(Kind.BOOL, True), True):
                element = _localized(self.check(node.elt, may_be_none=True), variables)
        body = [element]
        if condition:
            condition = _localized(condition, variables)
            body.append(condition)
        lean = tuple(_leanest(*pair, body, self) for pair in zip(variables, sources, strict=True))
        kind = Kind.INTS if element.kind is Kind.INT and not e.may_be_absent(element) else Kind.LIST
        return e.Comprehension(kind, element, variables, lean, condition)

    def loop_parts(self, loop: ast.comprehension) -> tuple[list[ast.expr], list[ast.expr]]:
        """The variables, and the list of each."""
        match loop.iter:
            case ast.Call(func=ast.Name(id="zip"), args=lists, keywords=keywords):
                if any(keyword.arg != "strict" for keyword in keywords):
                    raise self.mistake(loop.iter, "`zip` takes lists", "write `zip(grad, xs)`")
                names = loop.target.elts if isinstance(loop.target, ast.Tuple) else []
                if len(names) != len(lists):
                    message = f"this `zip` gives {len(lists)} items at a time"
                    raise self.mistake(loop.target, message, "name each: `for g, x in zip(...)`")
                return names, lists
            case ast.Call(func=ast.Name(id="range" | "enumerate")):
                raise self.mistake(
                    loop.iter, "a comprehension has no index", "write `zip(grad, xs)`"
                )
        return [loop.target], [loop.iter]

    def source_type(self, node: ast.expr, source: Expr) -> Type:
        if type_ := self.item_type(source):
            return type_
        message = f"expected a list, but this is {source.kind.value}"
        raise self.mistake(node, message, "loop over a list of one kind, or a `zip` of such")

    @contextmanager
    def variables(self, nodes: list[ast.expr], types: list[Type]) -> Iterator[tuple[str, ...]]:
        """Treat loop variables as arguments within the block, so that guards against None hold."""
        before, names = self.values, []
        for node, type_ in zip(nodes, types, strict=True):
            name = self.expression.name(node) if isinstance(node, ast.Name) else ""
            if not is_identifier(name):
                raise self.mistake(node, "expected a name", "write `for x in xs`")
            if name != "_" and find_name(name, [*self.known_names(), "torch"]):
                raise self.mistake(node, f"'{name}' already has a meaning here", "use another name")
            self.values = self.values | {name: Value(name, type_, name)}
            names.append(name)
        yield tuple(names)
        self.values = before


def _element(value: Value) -> Type | None:
    return value.required_type.element if isinstance(value.required_type, ListType) else None


def _common_type(items: list[Expr]) -> Type | None:
    kinds = {item.kind for item in items} - {Kind.NONE}
    if len(kinds) != 1 or not (base := _BASES.get(kinds.pop())):
        return None
    return OptionalType(BaseType(base)) if any(map(e.may_be_absent, items)) else BaseType(base)


def _localized(expr: Expr, names: tuple[str, ...]) -> Expr:
    if isinstance(expr, e.ValueRef) and expr.name in names:
        return e.Local(expr.kind, expr.name, expr.may_be_none)
    if isinstance(expr, e.IsPresent) and expr.name in names:
        return e.LocalIsPresent(Kind.BOOL, expr.name)
    return expr.map_children(lambda child: _localized(child, names))


def _leanest(name: str, source: Expr, body: list[Expr], checker: Checker) -> Expr:
    """A list of tensors is not saved if only the shapes of its items are used."""

    def reads_values(expr: Expr) -> bool:
        if isinstance(expr, e.Property) and isinstance(expr.tensor, e.Local):
            return False
        is_it = isinstance(expr, e.Local) and expr.name == name
        return is_it or any(map(reads_values, expr.children()))

    if isinstance(source, e.ValueRef) and checker.values[source.name].holds_tensors:
        return source if any(map(reads_values, body)) else e.Shapes(Kind.LIST, source.name)
    return source
