"""Searches a repository's C++ for registrations and declarations. It is a text search, no more."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from opgen.build.files import is_marked
from opgen.importing.cpp_text import (
    Nesting,
    block_at,
    lines_that_need_cuda,
    split_list,
    without_comments,
    without_strings,
)

SOURCES = (".cpp", ".cc", ".cxx", ".cu")
_HEADERS = (".h", ".hpp", ".hh", ".cuh")
FOR_NVCC = (".cu", ".cuh")
_SKIPPED = ("build", "dist", "third_party", "node_modules", "site-packages", "__pycache__")
_MAX_FOLDERS = 5000
_MAX_BYTES = 2**21

_LIBRARY = re.compile(r"\b(?:STABLE_)?TORCH_LIBRARY\w*\s*\(\s*(\w+)\s*,(?:\s*(\w+)\s*,)?")
_MODULE = re.compile(r"\bPYBIND11_MODULE\s*\(")
_BINDING = re.compile(
    r"""\.\s*(?:def|impl|op)\s*\(\s*(?:TORCH_SELECTIVE_\w+\s*\(\s*)?
    "(?:\\n|\s)*(?:(?P<namespace>\w+)::)?(?P<name>[\w.]+)(?:[^"\\]|\\.)*"
    (?:\s*"(?:[^"\\]|\\.)*")*\s*(?:\)\s*)?,\s*
    (?:(?:torch::dispatch\s*\(\s*)?(?:\w+::)+(?:k|DispatchKey::)(?P<key>[A-Z]\w+)\s*,\s*)?
    (?:(?:TORCH_FN|TORCH_BOX|[\w:]*wrap_pybind_function\w*|[\w:]*_cast\s*<[^;"]*?>)\s*\(\s*)?
    (?:&?\s*(?P<function>[A-Za-z_:][\w:]*)\s*(?P<template><[\w:, -]*>)?\s*[,)])?""",
    re.VERBOSE | re.ASCII,
)
_PARAMETERS = r"\((?P<parameters>(?:[^;(){}]|\([^;()]*\)|{})*)\)"
_SPECIFIERS = r"[\w\s]*(?:->[^;{}]*)?"  # such as `noexcept`, and a trailing return type
_LAMBDA = re.compile(rf"\[[^\]]*\]\s*(?:{_PARAMETERS})?{_SPECIFIERS}{{")
_CALL = re.compile(r"(?<![\w.:>])([A-Za-z_][\w:]*)\s*(?:<[^;(){}]*>\s*)?\(")
_ONLY_A_CALL = re.compile(r"\s*(?:return\s+)?([A-Za-z_:][\w:]*)\s*\(([^;]*)\)\s*;\s*")
_NOT_THE_REPOSITORYS = re.compile(r"(at|c10|std|torch)::.*|if|for|while|switch|return|sizeof")
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "bool", "unsigned", "const"}


@dataclass(frozen=True)
class Declaration:
    path: str
    offset: int
    function: str  # with its namespaces
    parameters: tuple[str, ...]
    body: str | None

    @property
    def is_definition(self) -> bool:
        return self.body is not None

    @property
    def names(self) -> list[str]:
        """The name of each parameter, or "" where it has none."""
        pattern = r".*\w.*[\s&*>](\w+)"
        found = (re.fullmatch(pattern, re.sub(r"\bconst\b", "", p)) for p in self.parameters)
        return [m[1] if m and m[1] not in _TYPE_WORDS else "" for m in found]

    @property
    def types(self) -> list[str]:
        """The type of each parameter, without what two declarations may spell differently."""
        pairs = zip(self.parameters, self.names, strict=True)
        return [re.sub(r"\w+::|\bconst\b|\s", "", text.removesuffix(name)) for text, name in pairs]


@dataclass(frozen=True)
class Binding:
    """`m.def("name", &function)` or `m.impl(...)`."""

    path: str
    namespace: str  # none in a pybind11 module
    name: str
    key: str  # none for a catch-all
    function: str  # none for a lambda or the like
    template: str = ""  # its arguments, as in `<2>`
    needs_cuda: bool = False  # whether a build without CUDA leaves it out
    lambda_: Declaration | None = None


def only_call(code: str) -> tuple[str, list[str]] | None:
    """The function and its arguments, if the code is one call and nothing else."""
    match = _ONLY_A_CALL.fullmatch(code)
    if match is None:
        return None
    return match[1], [re.sub(r"^std::move\((\w+)\)$", r"\1", one) for one in split_list(match[2])]


def repository_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """The files that the repository's authors wrote, and no build's or environment's."""
    for parent, folders, names in islice(os.walk(root), _MAX_FOLDERS):
        folders[:] = sorted(
            name
            for name in folders
            if name not in _SKIPPED
            and not name.startswith(".")
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        for path in (Path(parent, name) for name in sorted(names)):
            if path.suffix not in suffixes or not os.access(path, os.R_OK):
                continue
            if path.is_file() and path.stat().st_size < _MAX_BYTES and not is_marked(path):
                yield path


class Sources:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._nestings: dict[str, Nesting] = {}
        self._declarations: dict[str, list[Declaration]] = {}  # by name, without namespaces

    @cached_property
    def texts(self) -> dict[str, str]:
        """The code of each C++ file, without comments, by its path."""
        texts = {}
        for path in repository_files(self.root, SOURCES + _HEADERS):
            text = path.read_text("utf-8", errors="replace")
            texts[path.relative_to(self.root).as_posix()] = without_comments(text)
        return texts

    @cached_property
    def modules(self) -> list[str]:
        """The files that hold a PYBIND11_MODULE."""
        return [path for path, text in self.texts.items() if _MODULE.search(text)]

    @cached_property
    def mention_cuda(self) -> bool:
        return any(re.search(r"\.cu\b|cuda", p + t, re.I) for p, t in self.texts.items())

    @cached_property
    def bindings(self) -> list[Binding]:
        return [binding for path in self.texts for binding in self._bindings_in(path)]

    def _bindings_in(self, path: str) -> Iterator[Binding]:
        text = self.texts[path]
        matches = list(_BINDING.finditer(text))
        if not matches:
            return
        blocks = [*_LIBRARY.finditer(text), *_MODULE.finditer(text)]
        cuda_lines = lines_that_need_cuda(text)
        for match in matches:
            earlier = [block for block in blocks if block.start() < match.start()]
            block = max(earlier, key=re.Match.start, default=None)
            namespace, key = block.groups() if block and block.groups() else ("", "")
            function, lambda_ = match["function"] or "", None
            if not function and (found := _LAMBDA.match(text, match.end())):
                lambda_ = _declared(path, "", found)
                call = only_call(lambda_.body or "")
                if (
                    call
                    and call[1] == lambda_.names
                    and not _NOT_THE_REPOSITORYS.fullmatch(call[0])
                ):
                    function, lambda_ = call[0], None
            yield Binding(
                path,
                match["namespace"] or namespace,
                match["name"],
                (match["key"] or key or "").removeprefix("CatchAll"),
                self.qualified(function, path, match.start()) if function else "",
                match["template"] or "",
                path.endswith(FOR_NVCC) or text.count("\n", 0, match.start()) in cuda_lines,
                lambda_,
            )

    def _nesting(self, path: str) -> Nesting:
        if path not in self._nestings:
            self._nestings[path] = Nesting(self.texts[path])
        return self._nestings[path]

    def qualified(self, function: str, path: str, offset: int) -> str:
        """A name is looked up from the namespace of its use outwards, then through `using`."""
        if function.startswith("::"):
            return function.removeprefix("::")
        scopes = self._nesting(path).namespaces(offset)
        prefixes = [scopes[:count] for count in range(len(scopes), -1, -1)]
        used = re.findall(r"\busing\s+namespace\s+([\w:]+)", self.texts[path])
        prefixes += [[namespace] for namespace in used]
        if len(prefixes) == 1:
            return function
        names = ("::".join([*prefix, function]) for prefix in prefixes)
        return next((name for name in names if self.declarations(name, path)), function)

    def declarations(self, function: str, near: str) -> list[Declaration]:
        """Find a function's declarations, starting with the closest to the file `near`."""
        name = function.rpartition("::")[2]
        if name not in self._declarations:
            self._declarations[name] = list(self._search(name))
        return _nearest_first([d for d in self._declarations[name] if d.function == function], near)

    def _search(self, name: str) -> Iterator[Declaration]:
        pattern = re.compile(rf"{name}\s*{_PARAMETERS}{_SPECIFIERS}[;{{]")
        for path, text in self.texts.items():
            if name not in text:  # which is much quicker to tell than a match
                continue
            for match in pattern.finditer(text):
                before = text[max(match.start() - 80, 0) : match.start()]
                has_type = re.search(r"(\w\s|[>&*])\s*$", before)
                if has_type and self._nesting(path).is_outermost(match.start()):
                    scopes = self._nesting(path).namespaces(match.start())
                    yield _declared(path, "::".join([*scopes, name]), match)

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
        defined = [one for one in found if one.is_definition][:1]
        users = [binding.path, *(one.path for one in defined)]
        code = "\n".join(self.texts[path] for path in users)
        included = " ".join(re.findall(r"#\s*include.*", code))

        def is_related(path: str) -> bool:
            folder, name = os.path.split(path)
            return name in included or folder in map(os.path.dirname, users)

        def cost(one: Declaration) -> int:
            if one.path.endswith(FOR_NVCC):
                return 4
            if one.is_definition and one.path in self.modules:
                return -1  # it is excluded from the build, so nothing else would compile it
            if one.path.endswith(_HEADERS):
                is_stale = any(one.types != other.types for other in defined)
                return 0 if is_related(one.path) and not is_stale else 2
            return 1 if one.is_definition else 3

        return min(found, key=cost, default=None)

    def definition(self, binding: Binding, count: int) -> Declaration | None:
        """Find the nearest definition, with `count` parameters, of what a binding names."""
        if not binding.function:
            return binding.lambda_
        found = self.declarations(binding.function, binding.path)
        return next((d for d in found if d.is_definition and len(d.parameters) == count), None)

    def callees(self, caller: Declaration) -> Iterator[Declaration]:
        """Find the repository's functions and macros that a body calls, defined if possible."""
        for name in dict.fromkeys(_CALL.findall(without_strings(caller.body or ""))):
            if _NOT_THE_REPOSITORYS.fullmatch(name):
                continue
            if name.endswith("::apply"):
                found = _nearest_first(list(self._forwards(name)), caller.path)
            elif name.isupper():
                found = _nearest_first(self._macros.get(name, []), caller.path)
            else:
                function = self.qualified(name, caller.path, caller.offset)
                found = self.declarations(function, caller.path)
                is_hidden = all(one.path.endswith(FOR_NVCC) for one in found)
                if is_hidden and not caller.path.endswith(FOR_NVCC):
                    continue  # the caller can't see these, so it means another of the name
            yield from sorted(found, key=lambda one: not one.is_definition)[:1]

    def _forwards(self, apply: str) -> Iterator[Declaration]:
        """`Name::apply` runs the `forward` of the autograd::Function of that name."""
        name = apply.split("::")[-2]
        pattern = re.compile(rf"Function<\s*{name}\s*>.*?\bforward\s*{_PARAMETERS}\s*{{", re.DOTALL)
        for path, text in self.texts.items():
            if name in text and (match := pattern.search(text)):
                yield _declared(path, apply, match)

    @cached_property
    def _macros(self) -> dict[str, list[Declaration]]:
        found: dict[str, list[Declaration]] = {}
        for path, text in self.texts.items():
            for match in re.finditer(r"#\s*define\s+(\w+)\([^)]*\)((?:.*\\\n)*.*)", text):
                macro = Declaration(path, match.start(), match[1], (), match[2])
                found.setdefault(match[1], []).append(macro)
        return found


def _declared(path: str, function: str, match: re.Match[str]) -> Declaration:
    """`match` has the parameters, and ends with a semicolon or the brace of a body."""
    listed = [" ".join(p.partition("=")[0].split()) for p in split_list(match["parameters"] or "")]
    body = block_at(match.string, match.end() - 1) if match[0].endswith("{") else None
    return Declaration(path, match.start(), function, tuple(p for p in listed if p != "void"), body)


def _nearest_first(found: list[Declaration], near: str) -> list[Declaration]:
    return sorted(found, key=lambda one: -len(os.path.commonpath([one.path, near])))
