"""Names, literals and docstrings in Python."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable
from functools import reduce

from opgen.emit import templating
from opgen.model.schema import Literal, Schema, Symbol


def identifier(name: str) -> str:
    return name + "_" * (keyword.iskeyword(name) or name == "__debug__")


def attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if identifier(name) == name else f'getattr({owner}, "{name}")'


def overload(torch: str, namespace: str, schema: Schema) -> str:
    return reduce(attribute, (namespace, schema.name, schema.overload or "default"), f"{torch}.ops")


def keyword_argument(name: str, value: str) -> str:
    return f"{name}={value}" if identifier(name) == name else f'**{{"{name}": {value}}}'


def literal(value: Literal, torch: str = "torch") -> str:
    match value:
        case Symbol():
            return f"{torch}.{value.name}"
        case tuple():
            return f"({', '.join(literal(item) for item in value)}{',' * (len(value) == 1)})"
        case str():
            return f'"{_escape(value)}"'
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return repr(value)


def docstring(text: str) -> str:
    lines = [_escape(line.rstrip(), quote='"""') for line in text.split("\n")]
    closing = "\n" if len(lines) > 1 else " " * lines[0].endswith('"')
    return '"""' + "\n".join(lines) + closing + '"""'


def _escape(text: str, quote: str = '"') -> str:
    text = text.replace("\\", "\\\\").replace(quote, '\\"' * len(quote))
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def wrap(opening: str, items: Iterable[str], closing: str, indent: int = 0) -> str:
    return templating.wrap(opening, items, closing, indent, end=",")


def block(opening: str, lines: list[str]) -> list[str]:
    return [f"{opening}:", *("    " + line.replace("\n", "\n    ") for line in lines)]
