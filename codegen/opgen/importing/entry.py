"""One drafted op, as lines of YAML. Whatever a library's text holds, it stays text."""

from __future__ import annotations

import math
import re
import textwrap
from dataclasses import dataclass, field

import yaml

_WIDTH = 96  # what an entry's indent leaves of 100 columns


@dataclass
class Entry:
    name: str  # with its overload
    func: str
    lines: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)  # that declare its kernels
    needed_without_cuda: set[str] = field(default_factory=set)  # of those, and of the sources
    problem: str = ""  # why it can't be an op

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


def comment(text: str) -> list[str]:
    first, *rest = _wrapped(_printable(text), _WIDTH - 4)
    return [f"# {first}", *(f"#   {line}" for line in rest)]


def todo(text: str) -> list[str]:
    return comment(f"TODO: {text}")


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
