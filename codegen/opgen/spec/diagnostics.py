"""Mistakes in an ops.yaml: where they are, and how they print."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

from opgen.model.position import Position

EXCERPT_WIDTH = 160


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

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of opgen's own frames."""
        return str(self).splitlines()


class Diagnostics:
    """Gathers mistakes, so that a run reports all of them."""

    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []
        self.warnings: list[Mistake] = []

    def error(self, position: Position, message: str, hint: str = "") -> None:
        self.mistakes.append(Mistake(position, message, hint))

    def warn(self, position: Position, message: str, hint: str = "") -> None:
        """Report something that is valid, but probably not meant."""
        self.warnings.append(Mistake(position, message, hint))

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a mistake that the block raises, and carry on after it."""
        try:
            yield
        except Mistake as mistake:
            self.mistakes.append(mistake)
        except AlreadyReported:
            pass

    def raise_if_any(self, path: str, texts: Mapping[str, str]) -> None:
        """`texts` are by the `file` of a Position."""
        if reports := render_all(self.mistakes, "error", path, texts):
            count = f"{len(reports)} error{'s' if len(reports) > 1 else ''}"
            raise InvalidProject("\n".join([*reports, count]))


def render_all(
    mistakes: Iterable[Mistake], severity: str, path: str, texts: Mapping[str, str]
) -> list[str]:
    lines = {file: text.split("\n") for file, text in texts.items()}
    # An alias repeats a node, and with it the node's mistakes.
    distinct = {(m.position.file, astuple(m.position), m.message): m for m in mistakes}
    return [
        _render(mistake, severity, path, lines.get(mistake.position.file, []))
        for _, mistake in sorted(distinct.items())
    ]


def _render(mistake: Mistake, severity: str, path: str, lines: list[str]) -> str:
    line, column, file = astuple(mistake.position)
    where = f"{Path(path).parent / file if file else path}:{line}:{column}"
    report = [f"{where}: {severity}: {_printable(mistake.message)}"]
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
