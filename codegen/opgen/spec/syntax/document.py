"""Reads YAML into a tree that keeps positions and leaves every scalar as text.

Working from parser events means that `on` and `no` stay names, a repeated key is seen, and the
limits hold before anything large is built.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from opgen.model.position import Position
from opgen.spec import limits
from opgen.spec.diagnostics import Diagnostics, Mistake

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Text:
    value: str
    position: Position
    style: str = ""  # a quote, `|` or `>`; empty for a plain scalar
    lines: list[str] = field(default_factory=list, repr=False, compare=False)

    @property
    def is_null(self) -> bool:
        return not self.style and self.value in _NULLS

    def at(self, offset: int) -> Position:
        """Where the character at `offset` of the value stands in the file."""
        wanted = [char for char in self.value[: offset + 1] if not char.isspace()]
        past_end = offset >= len(self.value.rstrip())
        found = self.position
        # Folding and quoting add and drop characters, but keep the others in order.
        source = self._source_characters()
        for char in wanted:
            found = next((place for other, place in source if other == char), found)
        return replace(found, column=found.column + 1) if past_end and wanted else found

    def _source_characters(self) -> Iterator[tuple[str, Position]]:
        line, column = self.position.line, self.position.column
        if self.style in ("|", ">"):
            line, column = line + 1, 1
        elif self.style:
            column += 1
        for number in range(line, len(self.lines) + 1):
            for index, char in enumerate(self.lines[number - 1][column - 1 :], column):
                yield char, Position(number, index, self.position.file)
            column = 1


@dataclass(frozen=True)
class Items:
    items: tuple[Node, ...]
    position: Position


@dataclass(frozen=True)
class Table:
    entries: tuple[tuple[Text, Node], ...]
    position: Position


Node = Text | Items | Table


def parse_document(text: str, diagnostics: Diagnostics, file: str = "") -> Node:
    lines = text.split("\n")
    try:
        return _Reader(text, lines, file, diagnostics).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        position = _position(mark, file) if mark else Position(1, 1, file)
        if "nesting depth" in str(error.problem):  # the parser looks ahead of our own count
            raise _too_deep(position) from None
        raise Mistake(position, f"invalid YAML: {error.problem}", _hint(position, lines)) from None
    except yaml.YAMLError:
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        before = text[: bad.start() if bad else 0].split("\n")
        position = Position(len(before), len(before[-1]) + 1, file)
        raise Mistake(position, "invalid YAML: a control character", "remove it") from None


def _too_deep(position: Position) -> Mistake:
    return Mistake(position, f"nested past the limit of {limits.MAX_NESTING} levels")


def _hint(position: Position, lines: list[str]) -> str:
    line = lines[position.line - 1] if position.line <= len(lines) else ""
    if "\xa0" in "".join(lines[max(position.line - 2, 0) : position.line]):
        return "this line or the one above has a no-break space; type a plain one"
    if "\t" in line:
        return "indent with spaces, not tabs"
    if "{" in line or ": [" in line:
        return "inside [...] or {...}, YAML gives commas and brackets a meaning: use one per line"
    return "check the indentation, and quote a value that holds ': ' or starts with punctuation"


def _position(mark: Any, file: str) -> Position:
    return Position(mark.line + 1, mark.column + 1, file)


class _Reader:
    def __init__(self, text: str, lines: list[str], file: str, diagnostics: Diagnostics) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self.lines = lines
        self.file = file
        self.diagnostics = diagnostics
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.nodes = 0
        self.characters = 0

    def document(self) -> Node:
        next(self.events)
        if isinstance(next(self.events), yaml.StreamEndEvent):
            hint = "start with `ops:`" if self.file else "start with `namespace: myops`"
            raise Mistake(Position(1, 1, self.file), "the file is empty", hint)
        root = self.node(next(self.events), 0)
        next(self.events)
        extra = next(self.events)
        if not isinstance(extra, yaml.StreamEndEvent):
            raise Mistake(
                _position(extra.start_mark, self.file), "a second YAML document", "remove the ---"
            )
        return root

    def node(self, event: Any, depth: int) -> Node:
        position = _position(event.start_mark, self.file)
        if depth > limits.MAX_NESTING:
            raise _too_deep(position)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), position)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            self.diagnostics.error(position, "YAML tags have no meaning here", "remove the tag")
        nodes, characters = self.nodes, self.characters
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = Text(event.value, position, event.style or "", self.lines)
            self.characters += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = self.children(depth)
            if event.flow_style and self.is_split_at_commas(items):
                items = []
            node = Items(tuple(items), position)
        else:
            node = self.table(self.children(depth), position, bool(event.flow_style))
        self.count(1, 0, position)
        if event.anchor:
            self.anchors[event.anchor] = (node, self.nodes - nodes, self.characters - characters)
        return node

    def children(self, depth: int) -> list[Node]:
        found: list[Node] = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            found.append(self.node(event, depth + 1))
        return found

    def alias(self, name: str, position: Position) -> Node:
        if name not in self.anchors:
            raise Mistake(position, f"no anchor &{name} ends before this alias", "define it first")
        node, nodes, characters = self.anchors[name]
        self.count(nodes, characters, position)
        return node

    def count(self, nodes: int, characters: int, position: Position) -> None:
        self.nodes += nodes
        self.characters += characters
        if self.nodes > limits.MAX_NODES or self.characters > limits.MAX_EXPANDED_CHARACTERS:
            raise Mistake(
                position,
                f"with aliases expanded, the file is past the limit of {limits.MAX_NODES:,} values"
                f" or {limits.MAX_EXPANDED_CHARACTERS:,} characters",
            )

    def is_split_at_commas(self, nodes: list[Node]) -> bool:
        for node in nodes:
            if (
                isinstance(node, Text)
                and not node.style
                and node.value.count("(") > node.value.count(")")
            ):
                self.diagnostics.error(
                    node.position,
                    f"YAML split '{node.value}, ...' at its comma",
                    "use one condition, rule or formula a line, without [...] or {...} around them",
                )
                return True
        return False

    def table(self, children: list[Node], position: Position, is_flow: bool) -> Table:
        if is_flow and self.is_split_at_commas(children):
            return Table((), position)
        entries: dict[str, tuple[Text, Node]] = {}
        merged: list[Node] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Text):
                self.diagnostics.error(key.position, "a key must be a name", "write `a, b: ...`")
            elif key.value == "<<":
                merged += value.items if isinstance(value, Items) else [value]
            elif key.value in entries:
                first = entries[key.value][0].position.line
                message = f"'{key.value}' is given twice, on lines {first} and {key.position.line}"
                self.diagnostics.error(key.position, message, "keep one, or merge them")
            else:
                entries[key.value] = (key, value)
        for source in merged:
            if not isinstance(source, Table):
                raise Mistake(source.position, "`<<` takes a mapping", "write `<<: *anchor`")
            for key, value in source.entries:
                entries.setdefault(key.value, (key, value))
        return Table(tuple(entries.values()), position)
