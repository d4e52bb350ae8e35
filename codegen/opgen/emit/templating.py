"""Renders templates, and reads the files that are copied into a project as they are."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2

from opgen.layout import MARK

LINE_WIDTH = 100

_PACKAGE = Path(__file__).parents[1]


@cache
def _environment() -> jinja2.Environment:
    # A wheel holds the templates inside the package; a checkout has them at its top.
    installed = _PACKAGE / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            installed if installed.is_dir() else _PACKAGE.parents[1] / "templates"
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals["mark"] = MARK
    return environment


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(values)


def copies(source: str, target: str, pattern: str = "*.*") -> dict[str, str]:
    """The files of a folder of this package, marked as generated."""
    files = {}
    for path in sorted((_PACKAGE / source).glob(pattern)):
        comment = "#" if path.suffix == ".py" else "//"
        files[f"{target}/{path.name}"] = f"{comment} {MARK}\n{path.read_text('utf-8')}"
    return files


def module_copies(source: str, target: str, modules: Iterable[str]) -> dict[str, str]:
    """Python modules and all that they import, as a package of their own.

    Those at the top of opgen move in beside them.
    """
    files: dict[str, str] = {}
    pending = ["__init__", *modules]
    while pending:
        name = f"{pending.pop()}.py"
        if f"{target}/{name}" not in files:
            folder = source if (_PACKAGE / source / name).exists() else ""
            (text,) = copies(folder, target, name).values()
            files[f"{target}/{name}"] = text = text.replace("\nfrom opgen.", "\nfrom .")
            pending += _siblings_imported(text)
    return dict(sorted(files.items()))


@cache
def _siblings_imported(text: str) -> list[str]:
    found = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            found += [node.module] if node.module else [alias.name for alias in node.names]
    return found


def indented(lines: Iterable[str], indent: str) -> list[str]:
    return [indent + line.replace("\n", "\n" + indent) for line in lines]


def wrap(opening: str, items: Iterable[str], closing: str, indent: int = 0, end: str = "") -> str:
    """A list on one line if it fits, or else one item a line, with `end` after the last."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if indent + len(line) <= LINE_WIDTH and "\n" not in line:
        return line
    body = ",\n".join(items).replace("\n", "\n    ")
    return f"{opening}\n    {body}{end}{chr(10) if end else ''}{closing}"
