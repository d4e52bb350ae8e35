"""Reads the signatures that pybind11, 2 or 3, writes in a function's docstring."""

from __future__ import annotations

import ast
import json
import math
import re
from dataclasses import dataclass

from opgen.importing.cpp_text import split_list

_TYPES = {
    "Tensor": "Tensor", "int": "int", "SupportsInt": "int", "SupportsIndex": "int",
    "float": "float", "SupportsFloat": "float", "bool": "bool", "str": "str",
    "complex": "complex", "SupportsComplex": "complex", "SymInt": "SymInt",
    "dtype": "ScalarType", "ScalarType": "ScalarType", "device": "Device", "Device": "Device",
    "Generator": "Generator", "Scalar": "Scalar", "Number": "Scalar", "layout": "Layout",
    "memory_format": "MemoryFormat", "MemoryFormat": "MemoryFormat",
}  # fmt: skip
_NUMBER_PROTOCOLS = ("SupportsComplex", "SupportsFloat", "SupportsInt", "SupportsIndex")


class Unsupported(Exception):
    """A signature that no schema can say."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: str | None  # as Python prints it
    is_keyword_only: bool


def signatures(name: str, docstring: str) -> list[tuple[str, str]]:
    """Each overload's signature, and its own text."""
    number = r"\d+\. " if "\nOverloaded function.\n" in docstring else r"\A"
    parts = re.split(rf"^{number}({re.escape(name)}\(.*\) -> .*)$", docstring, flags=re.MULTILINE)
    return [(line, text.strip()) for line, text in zip(parts[1::2], parts[2::2], strict=True)]


def parse(signature: str) -> tuple[list[Parameter], str]:
    """The parameters, and the returns as a schema writes them."""
    listed, _, returned = signature.partition("(")[2].rpartition(") -> ")
    parameters, is_keyword_only = [], False
    for text in split_list(listed):
        if text in ("*", "/"):
            is_keyword_only |= text == "*"
            continue
        if text.startswith("*"):
            raise Unsupported(f"a schema can't take {text}")
        name, _, rest = text.partition(": ")
        annotation, has_default, default = rest.partition(" = ")
        type_ = _type(_tree(annotation))
        if default == "None" and not type_.endswith("?"):
            type_ += "?"
        parameters.append(Parameter(name, type_, default if has_default else None, is_keyword_only))
    match _tree(returned):
        case ast.Constant(value=None):
            return parameters, "()"
        case ast.Subscript(outer, ast.Tuple(items)) if _is_fixed_tuple(outer, items):
            return parameters, f"({', '.join(map(_type, items))})"
        case tree:
            return parameters, _type(tree)


def schema_arguments(
    names: list[str], parameters: list[Parameter], written: list[str]
) -> tuple[list[str], list[str]]:
    """The schema's arguments, and the defaults that were left out."""
    arguments, lost = [], []
    may_have_default = True  # only while every positional argument after it has one
    for name, parameter in reversed(list(zip(names, parameters, strict=True))):
        default = schema_default(parameter.default) if parameter.default else None
        if not parameter.is_keyword_only:
            may_have_default &= default is not None
            default = default if may_have_default else None
        if parameter.default and default is None:
            lost.append(f"{name}={parameter.default}")
        type_ = parameter.type.replace("Tensor", "Tensor!") if name in written else parameter.type
        arguments.append(f"{type_} {name}" + (f"={default}" if default else ""))
    arguments.reverse()
    positional = sum(not parameter.is_keyword_only for parameter in parameters)
    if positional < len(arguments):
        arguments.insert(positional, "*")
    return arguments, lost[::-1]


def schema_default(printed: str) -> str | None:
    """Write a default as a schema does. Return None if a schema can't hold it."""
    if re.fullmatch(r"torch\.\w+", printed):
        return printed.removeprefix("torch.")
    try:
        value = ast.literal_eval(printed)
    except (ValueError, SyntaxError):
        return None
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() and value.isprintable() else None
    if isinstance(value, list | tuple):
        return str(list(value)) if all(isinstance(x, int | float) for x in value) else None
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return str(value) if is_number or value is None else None


def _tree(annotation: str) -> ast.expr:
    try:
        # A type that pybind11 had not met when the function was bound keeps its C++ name.
        return ast.parse(annotation.replace("::", "."), mode="eval").body
    except SyntaxError:
        raise Unsupported(f"a schema has no type for {annotation}") from None


def _name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _is_fixed_tuple(outer: ast.expr, items: list[ast.expr]) -> bool:
    return _name(outer).lower() == "tuple" and not _is_open(items)


def _is_open(items: list[ast.expr]) -> bool:
    return bool(items) and ast.unparse(items[-1]) == "..."


def _choices(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _choices(left) + _choices(right)
        case ast.Subscript(value=outer, slice=inner) if _name(outer) == "Optional":
            return [*_choices(inner), ast.Constant(None)]
        case ast.Subscript(value=outer, slice=ast.Tuple(elts=items)) if _name(outer) == "Union":
            return [choice for item in items for choice in _choices(item)]
    return [node]


def _type(node: ast.expr) -> str:
    choices = _choices(node)
    given = [choice for choice in choices if ast.unparse(choice) != "None"]
    names = {_name(choice) for choice in given}
    if given and names <= set(_NUMBER_PROTOCOLS):
        types = {_TYPES[min(names, key=_NUMBER_PROTOCOLS.index)]}
    else:
        types = {_single_type(choice) for choice in given}
    if len(types) != 1:
        raise Unsupported(f"a schema has no type for {ast.unparse(node)}")
    return types.pop() + ("?" if len(given) < len(choices) else "")


def _single_type(node: ast.expr) -> str:
    if not isinstance(node, ast.Subscript):
        if _name(node) in _TYPES:
            return _TYPES[_name(node)]
    else:
        outer = _name(node.value).lower()
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if outer == "annotated":
            size = re.search(r"FixedSize\((\d+)\)", ast.unparse(items[-1]))
            return _sized(_type(items[0]), size[1] if size else "")
        if outer in ("list", "sequence") or (outer == "tuple" and _is_open(items)):
            match items[0]:
                case ast.Subscript(value=item, slice=ast.Constant(value=int(length))):
                    return _sized(f"{_type(item)}[]", str(length))  # an old `List[int[2]]`
            return f"{_type(items[0])}[]"
        if outer == "tuple" and len(types := set(map(_type, items))) == 1:
            return _sized(f"{types.pop()}[]", str(len(items)))
    raise Unsupported(f"a schema has no type for {ast.unparse(node)}")


def _sized(type_: str, size: str) -> str:
    return f"{type_[:-1]}{size}]" if type_ in ("int[]", "bool[]") else type_
