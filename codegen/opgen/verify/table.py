"""Tables, in plain text or in Markdown."""

from __future__ import annotations

from collections.abc import Sequence


def format_row(cells: Sequence[str], widths: Sequence[int] = (), markdown: bool = False) -> str:
    padded = list(map(str.ljust, cells, widths or [0] * len(cells)))
    return f"| {' | '.join(padded)} |" if markdown else "  ".join(padded).rstrip()


def format_table(rows: Sequence[Sequence[str]], markdown: bool = False) -> str:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if markdown:
        widths = [max(width, 3) for width in widths]
        rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(format_row(row, widths, markdown) for row in rows)
