"""The file's `types`, and an op's `types` and `method`."""

from __future__ import annotations

import keyword
from collections.abc import Mapping

from opgen.model.project import TensorType, Typing
from opgen.model.schema import Schema, Value
from opgen.spec import keys
from opgen.spec.analysis.fields import Fields, read_fields
from opgen.spec.analysis.signature import find_value, is_identifier, split_names
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.schema import parse_argument

_FIELD_TYPES = ("int", "float", "bool", "str")
_OPERATORS = ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__", "__neg__")
# What the base class, or torch itself, needs a typed tensor to answer.
_TAKEN_ATTRIBUTES = frozenset((
    "metadata", "fields", "required",
    "trailing_dims", "batch_shape", "plain", "cls", "data", "shape", "size",
    "dim", "ndim", "dtype", "device", "layout", "grad", "grad_fn", "requires_grad", "is_leaf", "to",
    "type", "detach", "clone", "stride", "numel", "names", "as_subclass",
))  # fmt: skip


def read_types(fields: Fields, ops: set[str], diagnostics: Diagnostics) -> dict[str, TensorType]:
    table = fields.table("types")
    if table is None:
        return {}
    types = {}
    for key, node in table.entries:
        types[key.value] = TensorType(key.value)
        with diagnostics.collect():
            _check_name(key, {*ops, "func", "parallel"})
            options = read_fields(node, keys.TYPE, diagnostics)
            dims = tuple(map(_read_dim, options.texts("dims")))
            metadata = _read_metadata(options.texts("metadata"))
            types[key.value] = TensorType(key.value, options.word("doc").strip(), dims, metadata)
    if types and (clash := ops & {"func", "parallel"}):
        message = f"with types, the package has a module '{min(clash)}', as an op is named"
        diagnostics.error(fields.at("types"), message, "rename the op")
    return types


def _check_name(text: Text, taken: set[str] | frozenset[str]) -> None:
    if not is_identifier(text.value) or keyword.iskeyword(text.value):
        raise Mistake(text.position, f"'{text.value}' is not a Python name", "use letters and `_`")
    if text.value in taken:
        raise Mistake(text.position, f"the name '{text.value}' is taken", "choose another")


def _read_dim(text: Text) -> int | None:
    is_size = text.value.isascii() and text.value.isdecimal() and len(text.value) < 10
    if not is_size and text.value != "_":
        raise Mistake(
            text.position, f"'{text.value}' is not a size", "write a number, or `_` for any"
        )
    return None if text.value == "_" else int(text.value)


def _read_metadata(texts: list[Text]) -> tuple[Value, ...]:
    found: list[Value] = []
    for text in texts:
        field = parse_argument(text)
        _check_name(
            Text(field.name, text.at(field.offset)), _TAKEN_ATTRIBUTES | {f.name for f in found}
        )
        if field.base not in _FIELD_TYPES or field.name.startswith("_"):
            hint = "use int, float, bool, str or a list of one, and no leading `_`"
            raise Mistake(text.position, f"`{field}` can't be metadata", hint)
        found.append(field)
    return tuple(found)


def read_typing(
    fields: Fields,
    schema: Schema,
    types: Mapping[str, TensorType],
    methods: set[tuple[str, str]],
    diagnostics: Diagnostics,
) -> Typing:
    """`methods` gathers each type's methods over the ops of the file."""
    tensors = [value for value in schema.values.values() if value.holds_tensors]
    before = len(diagnostics.mistakes)
    typed: dict[str, str] = {}
    for key, text in fields.pairs("types"):
        for name in split_names(key):
            with diagnostics.collect():
                if text.value not in types:
                    message = f"'{text.value}' is not among the file's `types`"
                    raise Mistake(text.position, message, suggest(text.value, types))
                if text.value in schema.values:
                    message = f"'{text.value}' is both a type and a name in this schema"
                    raise Mistake(text.position, message, "rename one")
                typed[find_value(name, tensors, "a tensor argument or return").name] = text.value
    if len(diagnostics.mistakes) > before:
        return Typing()

    def fields_of(values: tuple[Value, ...]) -> list[Value]:
        return [
            f for value in values if value.name in typed for f in types[typed[value.name]].metadata
        ]

    given = {field.name for field in fields_of(schema.arguments)}
    for field in fields_of(schema.returns):
        if field.name not in given and field.default is None:
            message = f"a result needs the metadata '{field.name}', which no argument has"
            diagnostics.error(fields.at("types"), message, "give the field a default")

    names = []
    owner = typed.get(schema.arguments[0].name) if schema.arguments else None
    for text in fields.texts("method"):
        with diagnostics.collect():
            if (
                owner is None
                or not schema.arguments[0].is_tensor
                or schema.arguments[0].is_keyword_only
            ):
                message = "a method's first argument must be one typed tensor"
                raise Mistake(text.position, message, "give it a type under `types`")
            if text.value.startswith("__") and text.value not in _OPERATORS:
                hint = f"choose from {', '.join(_OPERATORS)}"
                raise Mistake(text.position, f"'{text.value}' can't be a method", hint)
            own = {name for type_, name in methods if type_ == owner}
            _check_name(text, _TAKEN_ATTRIBUTES | own | {f.name for f in types[owner].metadata})
            methods.add((owner, text.value))
            names.append(text.value)
    return Typing(typed, tuple(names))
