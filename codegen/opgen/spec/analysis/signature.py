"""Checks on a schema that go beyond its grammar, and look-up of the names in it."""

from __future__ import annotations

import keyword
from collections.abc import Iterable

from opgen.model.schema import ListType, Schema, Value
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.schema import registered_name

_NOT_STABLE = {"Scalar": "`float` or `int`", "complex": "two floats", "Generator": "an `int` seed"}


def check_schema(schema: Schema, text: Text, is_implicit: bool, diagnostics: Diagnostics) -> None:
    def error(value: Value, message: str, hint: str) -> None:
        diagnostics.error(text.at(value.offset), message, hint)

    seen: dict[str, Value] = {}
    for value in (*schema.arguments, *schema.returns):
        in_python = f"{value.name}_" if keyword.iskeyword(value.name) else value.name
        if seen.setdefault(in_python, value) is not value:
            error(value, f"the name '{value.name}' is used twice", "rename one")
        if value.alias and not value.holds_tensors:
            error(value, "only tensors can have an alias annotation", "remove it")
        lists = sum(isinstance(layer, ListType) for layer in value.layers)
        if value.holds_tensors and (lists > 1 or (lists and value.is_optional)):
            error(value, f"torch doesn't dispatch on '{value.type}'", "use `Tensor[]`")
    for result in schema.returns:
        if result.alias is None:
            continue
        source = schema.source_of(result)
        if source is None:
            error(result, "this return aliases no argument", "name one alias in both: `Tensor(a!)`")
        elif result.is_mutated != source.is_mutated:
            error(result, f"this return and '{source.name}' disagree on `!`", "mark both, or none")
        elif result.is_mutated and result.is_list != source.is_list:
            error(result, f"this return can't be '{source.name}'", "give them the same type")
        elif not result.is_mutated and not is_implicit:
            hint = "make the op a CompositeImplicitAutograd, or return a copy"
            error(result, "only a composite op can return a view", hint)


def check_stable_types(schema: Schema, text: Text, diagnostics: Diagnostics) -> None:
    for value in schema.values.values():
        if instead := _NOT_STABLE.get(value.base):
            message = f"torch's stable API has no {value.base}"
            hint = f"use {instead}, or `kernel_api: aten` with `abi: native`"
            diagnostics.error(text.at(value.offset), message, hint)


def find_name(spelling: str, names: Iterable[str]) -> str | None:
    """The one of `names` that the user means. A keyword may have its trailing `_` or lack it."""
    names = list(names)
    candidates = [spelling, registered_name(spelling)]
    if keyword.iskeyword(spelling.removesuffix("_")):
        candidates.append(spelling.removesuffix("_"))
    return next((name for name in candidates if name in names), None)


def find_value(text: Text, values: Iterable[Value], what: str) -> Value:
    by_name = {value.name: value for value in reversed(list(values))}
    name = find_name(text.value, by_name)
    if name is None:
        hint = suggest(text.value, reversed(by_name))
        raise Mistake(text.position, f"'{text.value}' is not {what}", hint)
    return by_name[name]


def split_names(key: Text) -> list[Text]:
    """The names of a key such as `a, b`."""
    names, end = [], 0
    for name in key.value.replace(",", " ").split():
        start = key.value.index(name, end)
        names.append(Text(name, key.at(start)))
        end = start + len(name)
    return names or [key]


def is_identifier(text: str) -> bool:
    """Whether both C++ and Python take the text as a name, keywords aside."""
    return text.isascii() and text.isidentifier()
