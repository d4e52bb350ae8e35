"""Where something is written."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    """A place in the YAML file. Both numbers start at 1."""

    line: int
    column: int
    file: str = ""  # an included one, relative to the project

    def seen_from(self, other: Position) -> str:
        elsewhere = f" of {self.file or 'the main file'}" if self.file != other.file else ""
        return f"line {self.line}{elsewhere}"
