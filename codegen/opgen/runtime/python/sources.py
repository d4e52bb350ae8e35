"""Finds the source files on which a function's result may depend."""

import ast
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

_INSTALLED = {"site-packages", "dist-packages"}


def files_of_package(name: str) -> list[Path]:
    """Of a top-level package or module."""
    if _is_library(name):
        return []
    loaded = sys.modules.get(name)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations:
        return [p for folder in spec.submodule_search_locations for p in Path(folder).rglob("*.py")]
    origin = spec.origin if spec else getattr(loaded, "__file__", None)
    return [Path(origin)] if origin else []


def files_reached(function: object) -> set[Path]:
    """Those of what its globals and closures lead to, and of the user's packages that they import.

    Imports count since a constant doesn't know its file, and an import in a function is no global.
    """
    files = set(_files_of_values(function))
    pending = [path for path in files if _is_the_users(path)]
    packages: set[str] = set()
    while pending:
        for package in _imports(pending.pop()) - packages:
            packages.add(package)
            found = [] if _is_installed(package) else files_of_package(package)
            pending += [path for path in found if path not in files]
            files.update(found)
    return files


def _files_of_values(function: object) -> Iterator[Path]:
    pending, seen = [function], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and not _is_library(value.__globals__.get("__name__")):
            yield Path(value.__code__.co_filename)
        elif isinstance(value, ModuleType) and not _is_library(value.__name__):
            yield from map(Path, filter(None, [vars(value).get("__file__")]))
        pending += _values_used_by(value)


def _values_used_by(value: object) -> list[object]:
    if isinstance(value, FunctionType):
        return _values_of_function(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, list | tuple | dict):
        return [*filter(callable, value.values() if isinstance(value, dict) else value)]
    if isinstance(value, type):
        return [] if _is_library(value.__module__) else [*value.__bases__, *vars(value).values()]
    if callable(value):  # such as a Triton kernel, or a cached function
        return [type(value), *filter(callable, getattr(value, "__dict__", {}).values())]
    return [type(value)]


def _values_of_function(function: FunctionType) -> list[object]:
    values = [*vars(function).values(), *(function.__defaults__ or ())]
    values += (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    if not _is_library(function.__globals__.get("__name__")):
        names = set(_names(function.__code__))
        values += [function.__globals__[name] for name in names & function.__globals__.keys()]
        modules = [value for value in values if isinstance(value, ModuleType)]
        values += [vars(one)[name] for one in modules for name in names & vars(one).keys()]
    return values


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: object) -> bool:
    """Whether a module is Python's or torch's, whose files need no watching."""
    package = str(module).partition(".")[0]
    return package == "torch" or package in sys.stdlib_module_names


def _is_the_users(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and _INSTALLED.isdisjoint(path.parts)


def _is_installed(package: str) -> bool:
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    origin = spec.origin if spec else getattr(sys.modules.get(package), "__file__", None)
    return not _INSTALLED.isdisjoint(Path(origin or "").parts)


def _imports(path: Path) -> set[str]:
    """The top-level packages that a file imports, anywhere in it."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # a file of the package that nothing can import
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    return {name.partition(".")[0] for name in names}
