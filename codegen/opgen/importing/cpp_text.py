"""Reads the strings, brackets and `#if`s of C++ that has not been through the preprocessor."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator

STRING = r'"(?:[^"\\\n]|\\.)*"'
_TEXT = rf"{STRING}|'(?:[^'\\\n]|\\.)'"
_RAW_STRING = r'\bR"(?P<mark>[^\s()\\]{0,16})\((?P<raw>.*?)\)(?P=mark)"'
_COMMENT_OR_TEXT = re.compile(rf"//[^\n]*|/\*.*?\*/|{_RAW_STRING}|(?P<text>{_TEXT})", re.DOTALL)
_DIRECTIVE = r"^[ \t]*#[ \t]*(?P<directive>if|el|endif)"
_CUDA_MACRO = re.compile(r"(?:WITH|USE|HAS|HAVE|ENABLE)_CUDA\b")

# A namespace's name, which may be "", or None for a class or a function.
Block = str | None


def without_comments(text: str) -> str:
    """Raw strings become ordinary ones too, so that later patterns need to know only those."""

    def kept(match: re.Match[str]) -> str:
        return json.dumps(match["raw"]) if match["raw"] is not None else match["text"] or " "

    return _COMMENT_OR_TEXT.sub(kept, text)


def without_strings(code: str) -> str:
    return re.sub(_TEXT, '""', code)


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets and strings."""
    parts, depth = [""], 0
    for token in re.findall(rf"{STRING}|'(?:[^'\\]|\\.)*'|.", text, re.DOTALL):
        if token in ("(", "[", "{", "<"):
            depth += 1
        elif token in (")", "]", "}", ">"):
            depth -= 1
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _braces(code: str, start: int = 0) -> Iterator[tuple[int, tuple[Block, ...]]]:
    """Each offset at which the open blocks may change, and the blocks that are open from there."""
    opening = r"""\bnamespace\s*(?P<namespace>[\w:]*)\s*{|(?P<extern>extern\s*"C"\s*{)"""
    pattern = re.compile(rf"{_DIRECTIVE}|{opening}|{_TEXT}|[{{}}]", re.MULTILINE)
    opened: tuple[Block, ...] = ()
    before_if: list[tuple[Block, ...]] = []
    for match in pattern.finditer(code, start):
        if match["directive"] == "if":
            before_if.append(opened)
        elif match["directive"] == "el" and before_if:
            opened = before_if[-1]  # each branch may open the same block in its own way
        elif match["directive"] == "endif" and before_if:
            before_if.pop()
        elif match[0].endswith("{"):
            opened += ("" if match["extern"] else match["namespace"],)
        elif match[0] == "}":
            opened = opened[:-1]
        else:
            continue
        yield match.end(), opened


class Nesting:
    """Says which blocks are open at any place in a file."""

    def __init__(self, code: str) -> None:
        self._changes = [(0, ()), *_braces(code)]

    def _at(self, offset: int) -> tuple[Block, ...]:
        return self._changes[bisect_right(self._changes, offset, key=lambda one: one[0]) - 1][1]

    def namespaces(self, offset: int) -> list[str]:
        return [block for block in self._at(offset) if block]

    def is_outermost(self, offset: int) -> bool:
        """Whether a place is outside any class or function."""
        return None not in self._at(offset)


def block_at(code: str, brace: int) -> str:
    """The text between the brace at an offset and the one that closes it."""
    end = next((end for end, opened in _braces(code, brace) if not opened), len(code) + 1)
    return code[brace + 1 : end - 1]


def _lines(code: str) -> Iterator[tuple[str, set[bool]]]:
    """Each line, with True if it is compiled only with CUDA, and False if only without.

    A directive that tests for CUDA has both, since it is no part of either build.
    """
    tests: list[bool | None] = []  # None for one that isn't about CUDA
    for line in code.split("\n"):
        found = re.match(_DIRECTIVE, line)
        directive = found["directive"] if found else ""
        if directive == "if":
            is_negated = re.search(r"ifndef|!\s*(defined\W*)?\w*_CUDA", line)
            tests.append(not is_negated if _CUDA_MACRO.search(line) else None)
        elif directive == "el" and tests and tests[-1] is not None:
            tests[-1] = not tests[-1]
        is_cuda_test = directive and tests and tests[-1] is not None
        if directive == "endif" and tests:
            tests.pop()
        yield line, {True, False} if is_cuda_test else {one for one in tests if one is not None}


def as_built_with_cuda(code: str) -> str:
    return "\n".join(line for line, needs in _lines(code) if False not in needs)


def lines_that_need_cuda(code: str) -> set[int]:
    """Their numbers, counted from 0."""
    return {number for number, (_, needs) in enumerate(_lines(code)) if needs == {True}}
