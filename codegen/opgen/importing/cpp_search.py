"""Searches a repository's C++ for registrations and declarations. It is a text search, no more."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from opgen.build.files import is_marked

SOURCES = (".cpp", ".cc", ".cxx", ".cu")
_HEADERS = (".h", ".hpp", ".hh", ".cuh")
_SKIPPED = ("build", "dist", "third_party", "node_modules", "site-packages", "__pycache__")
_MAX_FOLDERS = 5000
_MAX_BYTES = 2**21

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT_OR_TEXT = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING}|'(?:[^'\\\n]|\\.)')", re.DOTALL)
_LIBRARY = re.compile(r"\b(?:STABLE_)?TORCH_LIBRARY\w*\s*\(\s*(\w+)\s*,(?:\s*(\w+)\s*,)?")
_MODULE = re.compile(r"\bPYBIND11_MODULE\s*\(")
_BINDING = re.compile(
    r"""\.\s*(?:def|impl|op)\s*\(\s*(?:TORCH_SELECTIVE_\w+\s*\(\s*)?
    "(?:(?P<namespace>\w+)::)?(?P<name>[\w.]+)[^"]*"(?:\s*"[^"]*")*\s*(?:\)\s*)?,\s*
    (?:(?:torch::dispatch\s*\(\s*)?(?:\w+::)+(?:k|DispatchKey::)(?P<key>[A-Z]\w+)\s*,\s*)?
    (?:(?:TORCH_FN|TORCH_BOX|[\w:]*wrap_pybind_function\w*|[\w:]*_cast\s*<[^;"]*?>)\s*\(\s*)?
    (?:&?\s*(?P<function>[A-Za-z_:][\w:]*)\s*(?P<template><[\w:, -]*>)?\s*[,)])?""",
    re.VERBOSE | re.ASCII,
)
_DEVICE_CALL = re.compile(r"(?<![\w.:])(?!PyInit_)([\w:]+_(?:cpu|cuda))\s*\(")
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "bool", "unsigned", "const"}


@dataclass(frozen=True)
class Binding:
    """`m.def("name", &function)` or `m.impl(...)`."""

    path: str
    namespace: str  # none in a pybind11 module
    name: str
    key: str  # none for a catch-all
    function: str  # none for a lambda or the like
    template: str  # its arguments, as in `<2>`


@dataclass(frozen=True)
class Declaration:
    path: str
    function: str  # with its namespaces
    parameters: tuple[str, ...]
    is_definition: bool

    @property
    def names(self) -> list[str]:
        """The name of each parameter, or "" where it has none."""
        pattern = r".*\w.*[\s&*>](\w+)"
        found = (re.fullmatch(pattern, re.sub(r"\bconst\b", "", p)) for p in self.parameters)
        return [m[1] if m and m[1] not in _TYPE_WORDS else "" for m in found]


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets and strings."""
    parts, depth = [""], 0
    for token in re.findall(rf"{_STRING}|'(?:[^'\\]|\\.)*'|.", text, re.DOTALL):
        if token in ("(", "[", "{", "<"):
            depth += 1
        elif token in (")", "]", "}", ">"):
            depth -= 1
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


class Sources:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def texts(self) -> dict[str, str]:
        """The code of each C++ file, without comments, by its path."""
        texts = {}
        for parent, folders, names in islice(os.walk(self.root), _MAX_FOLDERS):
            folders[:] = sorted(
                name
                for name in folders
                if name not in _SKIPPED
                and not name.startswith(".")
                and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
            )
            for path in (Path(parent, name) for name in sorted(names)):
                if path.suffix not in SOURCES + _HEADERS or not os.access(path, os.R_OK):
                    continue
                if path.is_file() and path.stat().st_size < _MAX_BYTES and not is_marked(path):
                    text = path.read_text("utf-8", errors="replace")
                    code = _COMMENT_OR_TEXT.sub(lambda match: match[1] or " ", text)
                    texts[path.relative_to(self.root).as_posix()] = code
        return texts

    @cached_property
    def modules(self) -> list[str]:
        """The files that hold a PYBIND11_MODULE."""
        return [path for path, text in self.texts.items() if _MODULE.search(text)]

    @cached_property
    def bindings(self) -> list[Binding]:
        found = []
        for path, text in self.texts.items():
            blocks = [*_LIBRARY.finditer(text), *_MODULE.finditer(text)]
            for match in _BINDING.finditer(text):
                earlier = [block for block in blocks if block.start() < match.start()]
                block = max(earlier, key=re.Match.start, default=None)
                namespace, key = block.groups() if block and block.groups() else ("", "")
                namespace, key = match["namespace"] or namespace, match["key"] or key or ""
                function = match["function"] or ""
                if function and not function.startswith("::"):
                    function = self._qualified(function, path, match.start())
                function, template = function.lstrip(":"), match["template"] or ""
                found.append(Binding(path, namespace, match["name"], key, function, template))
        return found

    def _qualified(self, function: str, path: str, offset: int) -> str:
        """A name is looked up from the namespace of its use outwards, then through `using`."""
        text = self.texts[path]
        scopes = _namespaces(text, offset)[0]
        prefixes = [scopes[:count] for count in range(len(scopes), -1, -1)]
        prefixes += [[used] for used in re.findall(r"\busing\s+namespace\s+([\w:]+)", text)]
        if len(prefixes) == 1:
            return function
        names = ("::".join([*prefix, function]) for prefix in prefixes)
        return next((name for name in names if self.declarations(name, path)), function)

    def declarations(self, function: str, near: str) -> list[Declaration]:
        """Find a function's declarations, starting with the closest to the file `near`."""
        name = function.rpartition("::")[2]
        pattern = re.compile(rf"{name}\s*\(((?:[^;(){{}}]|\([^;()]*\)|{{}})*)\)[\w\s]*([;{{])")
        found = []
        for path, text in self.texts.items():
            if name not in text:  # which is much quicker to tell than a match
                continue
            for match in pattern.finditer(text):
                before = text[max(match.start() - 80, 0) : match.start()]
                if not re.search(r"(\w\s|[>&*])\s*$", before):
                    continue
                scopes, is_outermost = _namespaces(text, match.start())
                if is_outermost and "::".join([*scopes, name]) == function:
                    listed = [" ".join(p.partition("=")[0].split()) for p in split_list(match[1])]
                    parameters = tuple(p for p in listed if p != "void")
                    found.append(Declaration(path, function, parameters, match[2] == "{"))
        return sorted(found, key=lambda one: -len(os.path.commonpath([one.path, near])))

    def declaration(self, binding: Binding, count: int) -> Declaration | None:
        """Find the declaration with `count` parameters whose file best serves as a header."""
        if not binding.function:
            return None
        found = self.declarations(binding.function, binding.path)
        found = [one for one in found if len(one.parameters) == count]
        if any(one.is_definition and one.path == binding.path for one in found):
            # Another file may have a function of this name for itself.
            found = [
                one for one in found if one.path == binding.path or one.path.endswith(_HEADERS)
            ]

        # A header that neither file includes may be another framework's, with the same names.
        users = [binding.path, *[one.path for one in found if one.is_definition][:1]]
        code = "\n".join(self.texts[path] for path in users)
        included = " ".join(re.findall(r"#\s*include.*", code))

        def is_related(path: str) -> bool:
            folder, name = os.path.split(path)
            return name in included or folder in map(os.path.dirname, users)

        def cost(one: Declaration) -> int:
            if one.path.endswith((".cu", ".cuh")):
                return 4  # only nvcc reads these
            if one.is_definition and one.path in self.modules:
                return -1  # it is excluded from the build, so nothing else would compile it
            if one.path.endswith(_HEADERS):
                return 0 if is_related(one.path) else 2
            return 1 if one.is_definition else 3

        return min(found, key=cost, default=None)

    def definitions(self, binding: Binding) -> list[str]:
        """The files that define its function, the nearest first."""
        found = self.declarations(binding.function, binding.path) if binding.function else []
        return [one.path for one in found if one.is_definition]

    def device_functions(self, binding: Binding) -> list[Declaration]:
        """Find the functions named `*_cpu` or `*_cuda` that the bound function's file calls."""
        found = []
        for path in self.definitions(binding)[:1]:
            for name in sorted(set(_DEVICE_CALL.findall(self.texts[path])) - {binding.function}):
                declared = [one for one in self.declarations(name, path) if one.parameters]
                found += sorted(declared, key=lambda one: not one.path.endswith(_HEADERS))[:1]
        return found


def _namespaces(text: str, offset: int) -> tuple[list[str], bool]:
    """Return the namespaces open at `offset`, and whether it is outside any class or function."""
    opened: list[str | None] = []
    pattern = rf"""\bnamespace\s*([\w:]*)\s*{{|(extern\s*"C"\s*{{)|{_STRING}|'.'|[{{}}]"""
    for match in re.finditer(pattern, text[:offset]):
        if match[0].endswith("{"):
            opened.append("" if match[2] else match[1])
        elif match[0] == "}" and opened:
            opened.pop()
    return [name for name in opened if name], None not in opened
