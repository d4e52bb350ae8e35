"""Mistakes in an ops.yaml: where they are, and how they print."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

EXCERPT_WIDTH = 160


@dataclass(frozen=True, order=True)
class Position:
    """A place in the YAML file. Both numbers start at 1."""

    line: int
    column: int


class Mistake(Exception):
    """One thing that is wrong, with a suggestion for mending it."""

    def __init__(self, position: Position, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.position = position
        self.message = message
        self.hint = hint


class AlreadyReported(Exception):
    """Abandons a check whose input was wrong, so that one mistake prints once."""


class InvalidProject(Exception):
    """Every mistake of one run, ready to print."""


class Diagnostics:
    """Gathers mistakes, so that a run reports all of them."""

    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []

    def error(self, position: Position, message: str, hint: str = "") -> None:
        self.mistakes.append(Mistake(position, message, hint))

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a mistake that the block raises, and carry on after it."""
        try:
            yield
        except Mistake as mistake:
            self.mistakes.append(mistake)
        except AlreadyReported:
            pass

    def raise_if_any(self, file_name: str, lines: list[str]) -> None:
        # An alias repeats a node, and with it the node's mistakes.
        distinct = {(m.position, m.message): m for m in self.mistakes}
        if distinct:
            reports = [_render(distinct[key], file_name, lines) for key in sorted(distinct)]
            count = f"{len(reports)} error{'s' if len(reports) > 1 else ''}"
            raise InvalidProject("\n".join([*reports, count]))


def _render(mistake: Mistake, file_name: str, lines: list[str]) -> str:
    line, column = mistake.position.line, mistake.position.column
    report = [f"{file_name}:{line}:{column}: error: {_printable(mistake.message)}"]
    if line <= len(lines):
        start = max(0, column - EXCERPT_WIDTH + 40)
        excerpt = _printable(lines[line - 1][start : start + EXCERPT_WIDTH])
        report.append(f"{line:>5} | {excerpt}")
        report.append(f"      | {' ' * (column - 1 - start)}^")
    if mistake.hint:
        report.append(f"      = help: {_printable(mistake.hint)}")
    return "\n".join(report)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the nearest choice, or else lists them."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1)
    if close:
        return f"did you mean '{by_lower[close[0]]}'?"
    shown = list(by_lower.values())
    if not shown:
        return "there is nothing of that kind here"
    return "choose from " + ", ".join(shown[:20]) + (", ..." if len(shown) > 20 else "")
