"""The files of a project: `include`, `python_dir`, `generated_dir` and `build`."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opgen.model.layout import BUILD_FOLDER, GENERATED, HEADER_KEYS, PYTHON
from opgen.model.position import Position
from opgen.spec import keys, limits
from opgen.spec.analysis.fields import Fields, read_fields
from opgen.spec.diagnostics import Diagnostics, Mistake
from opgen.spec.spec_file import decode, included
from opgen.spec.syntax.document import Items, Table, Text, parse_document


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(limits.MAX_FILE_BYTES + 1)


def text_of(data: bytes, file: str = "") -> str:
    if len(data) > limits.MAX_FILE_BYTES:
        message = f"the file is past the limit of {limits.MAX_FILE_BYTES // 2**20} MiB"
        raise Mistake(Position(1, 1, file), message, "split it, and use `include`")
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        lines = data[: error.start].split(b"\n")
        position = Position(len(lines), len(lines[-1]) + 1, file)
        raise Mistake(position, "the file is not UTF-8 or UTF-16", "save it as UTF-8") from None


def add_included(
    fields: Fields, spec: Path, texts: dict[str, str], diagnostics: Diagnostics
) -> tuple[str, ...]:
    """Add each file's ops and types to `fields`, and its text to `texts`. Returns the patterns."""
    patterns = []
    for text in fields.texts("include"):
        with diagnostics.collect():
            pattern = _inside_project(text)
            if pattern == "." or any("**" in p and p != "**" for p in pattern.split("/")):
                raise Mistake(text.position, "this names no file", "write `ops/**/*.yaml`")
            if not included(spec, [pattern]):
                message = f"no other file matches '{text.value}'"
                raise Mistake(text.position, message, f"paths start at {spec.name}'s folder")
            patterns.append(pattern)
    for path in included(spec, patterns):
        file = path.relative_to(spec.parent).as_posix()
        with diagnostics.collect():
            texts[file] = text_of(read_limited(path), file)
            document = parse_document(texts[file], diagnostics, file)
            _merge(fields, _included_fields(document, diagnostics), diagnostics)
    return tuple(patterns)


def _included_fields(document: Table | Items | Text, diagnostics: Diagnostics) -> Fields:
    entries = document.entries if isinstance(document, Table) else ()
    for key, _ in entries:
        if key.value in keys.FILE.keys.keys() - keys.INCLUDED.keys:
            message = f"an included file can't have `{key.value}`"
            raise Mistake(key.position, message, "move it to the main file")
    return read_fields(document, keys.INCLUDED, diagnostics)


def _merge(fields: Fields, more: Fields, diagnostics: Diagnostics) -> None:
    fields.keys = more.keys | fields.keys
    for key, added in more.nodes.items():
        match fields.nodes.setdefault(key, added), added:
            case Items() as first, Items() if first is not added:
                fields.nodes[key] = replace(first, items=first.items + added.items)
            case Table() as first, Table() if first is not added:
                places = {name.value: name.position for name, _ in first.entries}
                for name, _ in added.entries:
                    if name.value in places:
                        where = places[name.value].seen_from(name.position)
                        message = f"'{name.value}' is already defined on {where}"
                        diagnostics.error(name.position, message, "keep one")
                fields.nodes[key] = replace(first, entries=first.entries + added.entries)


def read_folders(fields: Fields, package: str, diagnostics: Diagnostics) -> tuple[str, str]:
    """`python_dir` and `generated_dir`."""
    python, generated = PYTHON, GENERATED
    with diagnostics.collect():
        if text := fields.text("python_dir"):
            python = _folder(text)
        if text := fields.text("generated_dir"):
            generated = _folder(text)
        own = PurePosixPath(python, *package.split("."), "_generated")
        folders = (own, PurePosixPath(BUILD_FOLDER), PurePosixPath("csrc/cpu"))
        for folder in (*folders, PurePosixPath("csrc/cuda")):
            if folder.is_relative_to(generated) or PurePosixPath(generated).is_relative_to(own):
                message = f"opgen would own {generated}/, which overlaps {folder}/"
                place = fields.at("generated_dir" if "generated_dir" in fields else "python_dir")
                raise Mistake(place, message, "give it a folder of its own, such as csrc/gen")
    return python, generated


def _folder(text: Text) -> str:
    if not re.fullmatch(r"[\w./ +@-]+", text.value):  # it goes into #include lines
        message = f"'{text.value}' can't name this folder"
        raise Mistake(text.position, message, "use letters, digits, `_`, `-`, `.` and `/`")
    return _inside_project(text)


def _inside_project(text: Text) -> str:
    path = posixpath.normpath(text.value)
    if path.startswith("/") or path.split("/")[0] == ".." or not path.isprintable():
        message = f"'{text.value}' is not inside the project"
        raise Mistake(text.position, message, "put the YAML file in a folder above it")
    return path


def read_build(fields: Fields, diagnostics: Diagnostics) -> dict[str, tuple[str, ...]]:
    options = Fields(fields.position)
    if "build" in fields:
        with diagnostics.collect():
            options = read_fields(fields.nodes["build"], keys.BUILD, diagnostics)
    for key in keys.BUILD.keys:
        for text in options.texts(key):
            if not text.value or not text.value.isprintable():
                diagnostics.error(text.position, "expected text on one line", "use one item a line")
            elif key in HEADER_KEYS and not _can_include(text.value):
                message = f"#include can't take '{text.value}'"
                diagnostics.error(text.position, message, "write `csrc/ops.h` or `<lib/ops.h>`")
            elif key == "cuda_defines" and not re.fullmatch(r"[A-Za-z_]\w*(=.*)?", text.value):
                message = f"'{text.value}' is not a macro"
                diagnostics.error(text.position, message, "write `WITH_CUDA` or `TILE=32`")
    return {key: tuple(text.value for text in options.texts(key)) for key in keys.BUILD.keys}


def _can_include(header: str) -> bool:
    return not ('"' in header or "\\" in header or "<" in header[1:] or ">" in header[:-1])
