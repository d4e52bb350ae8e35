"""Names, literals and docstrings in Python."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from opgen.emit import templating
from opgen.model.schema import Literal, Schema, Symbol


def identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name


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
            items = ", ".join(literal(item) for item in value)
            return f"({items},)" if len(value) == 1 else f"({items})"
        case str():
            return f'"{_escape(value)}"'
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return repr(value)


def docstring(text: str) -> str:
    lines = [_escape(line.rstrip(), quote='"""') for line in text.split("\n")]
    if len(lines) > 1:
        lines.append("")
    elif lines[0].endswith('"'):
        lines[0] += " "
    return '"""' + "\n".join(lines) + '"""'


def _escape(text: str, quote: str = '"') -> str:
    text = text.replace("\\", "\\\\").replace(quote, '\\"' * len(quote))
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def wrap(opening: str, items: Iterable[str], closing: str, indent: int = 0) -> str:
    return templating.wrap(opening, items, closing, indent, end=",")


def block(opening: str, lines: list[str]) -> list[str]:
    return [f"{opening}:", *templating.indented(lines, "    ")]


def strings(values: Iterable[str], indent: int = 0) -> str:
    return wrap("[", map(literal, values), "]", indent)


def mapping(items: Mapping[str, object]) -> str:
    pairs = [f"{literal(key)}: {value}" for key, value in items.items()]
    return wrap("{", pairs, "}", indent=24) if pairs else ""


def construct(name: str, args: list[str], fields: Mapping[str, object], indent: int = 0) -> str:
    """A call that names only the fields that are set."""
    keywords = [f"{key}={value}" for key, value in fields.items() if value]
    return wrap(f"{name}(", args + keywords, ")", indent)


def call(function: str, *arguments: str) -> str:
    """Inside a function, whose depth here is a guess."""
    return wrap(f"{function}(", arguments, ")", indent=18)


def tupled(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else wrap("(", items, ")", indent=18)


def listed(items: Iterable[str]) -> str:
    return wrap("[", items, "]", indent=18)


def several(items: Sequence[str]) -> str:
    """A tuple, where a statement needs no brackets round it."""
    bracketed = tupled(items)
    return bracketed[1:-1] if len(items) > 1 and "\n" not in bracketed else bracketed


def branch(test: str, then: list[str], otherwise: Sequence[str] = ()) -> list[str]:
    """A side with no lines is left out."""
    if not then:
        return block(f"if not ({test})", list(otherwise)) if otherwise else []
    return block(f"if {test}", then) + (block("else", list(otherwise)) if otherwise else [])


def function(name: str, parameters: Iterable[str], body: Iterable[str], doc: str = "") -> str:
    lines = [docstring(doc), *body] if doc else list(body)
    return "\n".join(block(wrap(f"def {name}(", parameters, ")"), lines))


def one_or_several(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else several(items)


def any_of(tests: Sequence[str]) -> str:
    line = " or ".join(tests)
    return line if len(line) < 90 else "(\n    " + "\n    or ".join(tests) + "\n)"
