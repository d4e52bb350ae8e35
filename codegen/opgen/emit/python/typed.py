"""Tensor types, and the wrappers of the ops that take or give them."""

from __future__ import annotations

from dataclasses import replace

from opgen.emit.python import text
from opgen.emit.python.signatures import Signatures, function_name
from opgen.lowering.names import unused
from opgen.model.project import Op, TensorType


def typed_wrapper(signatures: Signatures, op: Op, plain: str) -> list[str]:
    """The body of a function that takes types off, calls `plain`, and puts them on."""
    schema, types, names = op.schema, op.typing.types, signatures.names
    metadata, returned = (unused(name, signatures.taken) for name in ("metadata", "returned"))
    lines = [
        f"{metadata}: {signatures.builtin('dict')}[{signatures.builtin('str')}, object] = {{}}"
    ]
    for argument in schema.arguments:
        if type_ := types.get(argument.name):
            name = text.identifier(argument.name)
            where = text.literal(f"{signatures.project.qualified_name(op)}: {name}")
            parts = (name, type_, where, metadata)
            lines.append(text.wrap(f"{name} = {names['_untag']}(", parts, ")", indent=4))
    lines.append(text.wrap(f"{returned} = {plain}(", signatures.forwarded(op), ")", indent=4))
    results = []
    for index, result in enumerate(op.visible_returns):
        value = f"{returned}[{index}]" if len(op.visible_returns) > 1 else returned
        if type_ := types.get(result.name):
            value = f"{names['_tag']}({value}, {type_}, {metadata})"
        results.append(value)
    if len(results) > 1:
        return [*lines, text.wrap("return (", results, ")", indent=4)]
    return [*lines, f"return {results[0] if results else returned}"]


def tensor_class(signatures: Signatures, type_: TensorType) -> dict[str, object]:
    fields = [replace(field, is_keyword_only=True) for field in type_.metadata]
    parameters = ["cls", "data: object"]
    if fields:
        parameters += ["*", *map(signatures.parameter, fields)]
    given = ", ".join(f'"{field.name}": {field.name}' for field in fields)
    shape = ", ".join(["...", *("_" if size is None else str(size) for size in type_.dims)])
    attributes = [
        f"trailing_dims = {text.literal(type_.dims)}",
        f"fields = {text.literal(tuple(field.name for field in fields))}",
    ]
    attributes.append(f"required = {text.literal(tuple(f.name for f in fields if not f.default))}")
    # Each has a value here, which hides any attribute of that name that a tensor has.
    for field in fields:
        default = text.literal(field.default.value if field.default else None)
        attributes.append(f"{field.name}: {signatures.annotation(field.type, True)} = {default}")
    methods = {
        method: function_name(op)
        for op in signatures.project.ops
        for method in op.typing.methods
        if op.typing.types[op.schema.arguments[0].name] == type_.name
    }
    return {
        "name": type_.name,
        "docstring": text.docstring(f"{type_.doc}\n\nShape: [{shape}]".strip()),
        "attributes": attributes,
        "constructor": text.wrap("def __new__(", parameters, f') -> "{type_.name}":', indent=4),
        "construct": f"{signatures.names['_construct']}(cls, data, {{{given}}})",
        # One statement, so that no method's name hides the function of a later one.
        "methods": f"{', '.join(methods)} = {', '.join(methods.values())}" if methods else "",
    }
