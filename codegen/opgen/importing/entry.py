"""One drafted op, as lines of YAML. Whatever a library's text holds, it stays text."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import yaml

from opgen.model.dtypes import DTYPES

_WIDTH = 96  # what an entry's indent leaves of 100 columns


class Topic(Enum):
    """What some lines of an entry are about, so that recorded calls can settle it."""

    RULES = auto()
    TAGS = auto()
    SCHEMA = auto()
    WRITES = auto()
    RETURNS = auto()
    RANDOM = auto()


@dataclass
class Entry:
    name: str  # with its overload
    func: str
    lines: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)  # that declare its kernels
    needed_without_cuda: set[str] = field(default_factory=set)  # of those, and of the sources
    problem: str = ""  # why it can't be an op
    is_python: bool = False  # whether it is a Python function, and no registered op
    tags: list[str] = field(default_factory=list)
    topics: dict[Topic, list[list[str]]] = field(default_factory=dict)  # stretches of `lines`

    def add(self, topic: Topic, lines: list[str]) -> None:
        self.lines += lines
        self.topics.setdefault(topic, []).append(lines)

    def take(self, topic: Topic) -> list[str]:
        """Remove the lines about a topic, and return them."""
        taken = self.topics.pop(topic, [])
        for lines in filter(None, taken):
            starts = range(len(self.lines))
            start = next(n for n in starts if self.lines[n : n + len(lines)] == lines)
            del self.lines[start : start + len(lines)]
        return [line for lines in taken for line in lines]

    def add_tags(self, tags: list[str]) -> None:
        self.take(Topic.TAGS)
        self.tags += tags
        self.add(Topic.TAGS, [f"tags: [{', '.join(self.tags)}]"] if self.tags else [])

    def text(self) -> list[str]:
        if self.problem:
            return [*comment(f"Left out: {self.problem}."), f"# - func: {_printable(self.func)}"]
        func = [f"- func: {quoted(self.func)}"]
        # Folding would change the spaces in a string.
        if len(func[0]) > _WIDTH + 2 and re.fullmatch(r"[ !#-&(-~]*", self.func):
            parts = _wrapped(re.sub(r"(?<!,) ", "\0", self.func), _WIDTH - 2)
            func = ["- func: >-", *("    " + part.replace("\0", " ") for part in parts)]
        return func + [f"  {line}" for line in self.lines]


def quoted(text: str, in_list: bool = False) -> str:
    is_plain = re.fullmatch(r"[\w(][ -~]*(?<![ :])", text, re.ASCII) and not (
        re.search(r": | #", text) or (in_list and re.search(r"[][{},?:]", text))
    )
    if is_plain and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', width=math.inf).strip()


def form(dtype: str, axes: Sequence[str]) -> str:
    return f"{dtype}[{', '.join(axes) or '()'}]"


def rule_lines(dtypes: Mapping[str, Sequence[str]], rules: Mapping[str, str]) -> list[str]:
    """`dtypes` has the variables that are limited."""
    listed = {
        name: f"[{', '.join(dtype for dtype in DTYPES if dtype in allowed)}]"
        for name, allowed in dtypes.items()
    }
    lines = []
    if list(listed) == ["T"]:
        lines = [f"dtypes: {listed['T']}"]
    elif listed:
        lines = ["dtypes:", *(f"  {name}: {allowed}" for name, allowed in listed.items())]
    return [*lines, "tensors:", *(f"  {quoted(n)}: {quoted(rule)}" for n, rule in rules.items())]


def comment(text: str) -> list[str]:
    first, *rest = _wrapped(_printable(text), _WIDTH - 4)
    return [f"# {first}", *(f"#   {line}" for line in rest)]


def todo(text: str) -> list[str]:
    return comment(f"TODO: {text}")


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
