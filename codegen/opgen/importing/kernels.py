"""What both kinds of draft take from a C++ function's declaration."""

from __future__ import annotations

import re

from opgen.importing.cpp_search import Declaration
from opgen.importing.entry import Entry, todo


def argument_names(given: list[str], declaration: Declaration | None) -> list[str]:
    """The declaration's names, in place of torch's `_0` and pybind11's `arg0`."""
    declared = declaration.names if declaration else [""] * len(given)
    names = [
        other if other.isascii() and other and re.fullmatch(r"(_|arg)\d+", name) else name
        for name, other in zip(given, declared, strict=True)
    ]
    return names if len(set(names)) == len(names) else given


def add_header(entry: Entry, function: str, declaration: Declaration | None) -> None:
    if declaration is None or declaration.path.endswith((".cu", ".cuh")):
        entry.lines += todo(f"list a C++ file that declares {function} in `build.headers`")
    else:
        entry.headers.append(declaration.path)
