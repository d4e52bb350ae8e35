"""Checks the document against the key table, so that later stages can trust each value's shape."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from opgen.model.position import Position
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.keys import Flag, FlagOr, ListOf, MapOf, OneOf, Record, Shape, Word, WordOr
from opgen.spec.syntax.document import Items, Node, Table, Text

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DESCRIPTIONS = {Text: "a single value", Items: "a list", Table: "a mapping"}


@dataclass
class Fields:
    """The well-formed values of one mapping."""

    position: Position
    keys: dict[str, Text] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    malformed: set[str] = field(default_factory=set)

    def __contains__(self, key: str) -> bool:
        return key in self.nodes

    def at(self, key: str) -> Position:
        return self.keys[key].position if key in self.keys else self.position

    def text(self, key: str) -> Text | None:
        node = self.nodes.get(key)
        return node if isinstance(node, Text) else None

    def word(self, key: str, default: str = "") -> str:
        text = self.text(key)
        return text.value if text else default

    def flag(self, key: str) -> bool:
        return _FLAGS[self.word(key, "false").lower()]

    def texts(self, key: str) -> list[Text]:
        return texts(self.nodes.get(key))

    def items(self, key: str) -> tuple[Node, ...]:
        node = self.nodes.get(key)
        return node.items if isinstance(node, Items) else ()

    def table(self, key: str) -> Table | None:
        node = self.nodes.get(key)
        return node if isinstance(node, Table) else None

    def pairs(self, key: str) -> list[tuple[Text, Text]]:
        table = self.table(key)
        return [(k, v) for k, v in table.entries if isinstance(v, Text)] if table else []


def texts(node: Node | None) -> list[Text]:
    return [i for i in node.items if isinstance(i, Text)] if isinstance(node, Items) else []


def read_fields(node: Node, record: Record, diagnostics: Diagnostics) -> Fields:
    fields = Fields(node.position)
    if not isinstance(node, Table):
        first = next(iter(record.keys))
        raise _wrong_shape(node, "a mapping", f"write keys and values, such as `{first}: ...`")
    for key, value in node.entries:
        if key.value not in record.keys:
            message = f"unknown key '{key.value}'"
            diagnostics.error(key.position, message, suggest(key.value, record.keys))
            fields.malformed.add(key.value)
        elif not (isinstance(value, Text) and value.is_null):
            fields.keys[key.value] = key
            before = len(diagnostics.mistakes)
            with diagnostics.collect():
                fields.nodes[key.value] = _conform(value, record.keys[key.value].shape, diagnostics)
            if len(diagnostics.mistakes) > before:
                fields.malformed.add(key.value)
    for name, spec in record.keys.items():
        if spec.is_required and name not in fields.keys:
            diagnostics.error(node.position, f"'{name}' is missing", spec.description)
    return fields


def choose(text: Text, choices: tuple[str, ...]) -> Text:
    """The text with the spelling of the choice that it names, in any letter case."""
    for choice in choices:
        if choice.lower() == text.value.lower():
            return replace(text, value=choice)
    raise Mistake(text.position, f"'{text.value}' is not valid here", suggest(text.value, choices))


def _conform(node: Node, shape: Shape, diagnostics: Diagnostics) -> Node:
    match shape:
        case Word() | Flag():
            if not isinstance(node, Text):
                raise _wrong_shape(node, "a single value", "quote text that YAML reads otherwise")
            choices = tuple(_FLAGS) if isinstance(shape, Flag) else shape.choices
            return choose(node, choices) if choices else node
        case FlagOr():
            is_flag = isinstance(node, Text) and node.value.lower() in _FLAGS
            return _conform(node, Flag() if is_flag else shape.some, diagnostics)
        case WordOr():
            return _conform(node, Word() if isinstance(node, Text) else shape.several, diagnostics)
        case OneOf():
            chosen = shape.mapping if isinstance(node, Table) else shape.other
            return _conform(node, chosen, diagnostics)
        case ListOf():
            if isinstance(node, Text) and shape.scalar:
                node = Items((node,), node.position)
            if not isinstance(node, Items):
                raise _wrong_shape(node, "a list", "start each item with `- `")
            items = []
            for item in node.items:
                with diagnostics.collect():
                    items.append(_conform(item, shape.item, diagnostics))
            return replace(node, items=tuple(items))
        case MapOf():
            if not isinstance(node, Table):
                raise _wrong_shape(node, "a mapping", "write one `name: value` a line")
            entries = []
            for key, value in node.entries:
                with diagnostics.collect():
                    if isinstance(value, Text) and not value.value.strip():
                        hint = "write one `name: value` a line"
                        raise Mistake(key.position, f"'{key.value}' has no value", hint)
                    entries.append((key, _conform(value, shape.value, diagnostics)))
            return replace(node, entries=tuple(entries))
        case Record():
            return node  # whoever needs its values calls read_fields


def _wrong_shape(node: Node, expected: str, hint: str) -> Mistake:
    return Mistake(node.position, f"expected {expected}, found {_DESCRIPTIONS[type(node)]}", hint)
