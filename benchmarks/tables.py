"""Markdown tables whose rows are printed as they are measured."""

from opgen.verify.table import format_row


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(format_row(list(map(str, cells)), markdown=True), flush=True)
