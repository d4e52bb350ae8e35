"""The `opgen` command."""

from opgen.cli.commands import main

__all__ = ["main"]
