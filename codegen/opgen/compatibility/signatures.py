"""Compares two versions of a schema."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opgen.compatibility.change import Change, breaking, to_judge
from opgen.model.schema import BaseType, ListType, OptionalType, Schema, Type, Value

_SYMBOLIC = {"int": "SymInt", "bool": "SymBool"}


def schema_changes(old: Schema, new: Schema) -> Iterator[Change]:
    yield from parameter_changes(old.arguments, new.arguments, "argument")
    yield from _order_changes(old, new)
    if len(old.returns) != len(new.returns):
        yield breaking(f"the number of returns was {len(old.returns)}, and is {len(new.returns)}")
        return
    for was, now in zip(old.returns, new.returns, strict=True):
        if not _fits(was.type, now.type, may_add_none=False):
            yield breaking(f"the return '{was.name}' was {was.type}, and is {now.type}")
        elif (before := _origin(old, was)) != (after := _origin(new, now)):
            yield breaking(f"the return '{was.name}' was {before}, and is {after}")
        # TorchScript gives several returns as a named tuple.
        if len(old.returns) > 1 and was.label and was.label != now.label:
            yield breaking(f"the return '{was.label}' was renamed or moved")


def parameter_changes(old: Sequence[Value], new: Sequence[Value], noun: str) -> Iterator[Change]:
    """Compare by name the arguments of an op, or the metadata fields of a type."""
    added = {value.name: value for value in new}
    for was in old:
        if now := added.pop(was.name, None):
            for difference in _differences(was, now):
                yield breaking(f"the {noun} '{was.name}' {difference}")
        else:
            yield breaking(f"the {noun} '{was.name}' was removed or renamed")
    for value in added.values():
        if value.default is None:
            yield breaking(f"the new {noun} '{value.name}' has no default")


def _differences(was: Value, now: Value) -> Iterator[str]:
    if not _fits(was.type, now.type):
        yield f"was {was.type}, and is {now.type}"
    elif was.takes_none and not now.takes_none:
        yield "no longer takes None"
    if was.is_mutated != now.is_mutated:
        yield "is now mutated" if now.is_mutated else "is no longer mutated"
    if was.is_keyword_only != now.is_keyword_only:
        yield "is now keyword-only" if now.is_keyword_only else "is no longer keyword-only"
    if was.default is None:
        return
    if now.default is None:
        yield f"lost its default, {was.default.text}"
    elif was.default.text != now.default.text and _meaning(was) != _meaning(now):
        # A saved program leaves out the arguments that had their defaults.
        yield f"had the default {was.default.text}, and has {now.default.text}"


def _meaning(value: Value) -> object:
    """Of a default. A Scalar keeps its type, which takes part in choosing the result's dtype."""
    assert value.default is not None
    return repr(value.default.value) if value.base == "Scalar" else value.default.value


def _fits(narrow: Type, wide: Type, may_add_none: bool = True) -> bool:
    """Whether every value of one type is a value of another."""
    match narrow, wide:
        case BaseType(name=name), BaseType(name=other):
            return other in (name, _SYMBOLIC.get(name))
        case ListType() as one, ListType() as two:
            return one.size == two.size and _fits(one.element, two.element, may_add_none)
        case OptionalType(element=element), OptionalType(element=wider):
            return _fits(element, wider, may_add_none)
        case _, OptionalType(element=wider):
            return may_add_none and _fits(narrow, wider)
    return False


def _order_changes(old: Schema, new: Schema) -> Iterator[Change]:
    was, now = (_names(schema, is_keyword_only=False) for schema in (old, new))
    # A removed argument moves the later ones too, which is not news.
    if set(was) <= set(now) and now[: len(was)] != was:
        yield breaking(f"the order was ({', '.join(was)}), and is ({', '.join(now)})")
    was, now = (_names(schema, is_keyword_only=True) for schema in (old, new))
    if set(was) <= set(now) and now[: len(was)] != was:
        yield to_judge("keyword-only arguments moved, and C++ callers pass them by position")


def _names(schema: Schema, is_keyword_only: bool) -> list[str]:
    return [one.name for one in schema.arguments if one.is_keyword_only == is_keyword_only]


def _origin(schema: Schema, result: Value) -> str:
    """What a return aliases, in words that don't depend on the letter of its annotation."""
    if source := schema.source_of(result):
        return f"an alias of '{source.name}'"
    return "an alias" if result.alias else "a new value"
