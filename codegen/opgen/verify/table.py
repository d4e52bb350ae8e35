"""Tables, in plain text or in Markdown."""

from __future__ import annotations

from collections.abc import Sequence

WIDTH = 100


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


def markdown_columns(columns: Sequence[Sequence[str]]) -> str:
    """Each starts with its heading. Those with nothing else are left out."""
    filled = [column for column in columns if any(column[1:])]
    return format_table(list(zip(*filled, strict=True)), markdown=True) if filled else ""


def format_in_bands(rows: Sequence[Sequence[str]]) -> str:
    """As several tables if one would be too wide. Each repeats the first column."""
    first, *others = zip(*rows, strict=True)
    bands = [[first]]
    for column in others:
        width = sum(max(map(len, one)) + 2 for one in (*bands[-1], column)) - 2
        if width > WIDTH and len(bands[-1]) > 1:
            bands.append([first])
        bands[-1].append(column)
    return "\n\n".join(format_table(list(zip(*band, strict=True))) for band in bands)
