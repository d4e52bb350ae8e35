"""Finds the code, the constants and the files on which a function's result may depend."""

import dis
import functools
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

_INSTALLED = {"site-packages", "dist-packages"}
_CONSTANTS = (int, float, complex, str, bytes, type(None))


def files_of_package(name: str) -> list[Path]:
    """The Python files of a top-level package or module."""
    if _is_library(name):
        return []
    loaded = sys.modules.get(name)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations:
        return [p for folder in spec.submodule_search_locations for p in Path(folder).rglob("*.py")]
    origin = spec.origin if spec else getattr(loaded, "__file__", None)
    return [Path(origin)] if origin else []


@dataclass
class Reach:
    """What a function's globals, closures and imports lead to."""

    files: set[Path] = field(default_factory=set)
    # What is loaded, which differs from the files after an edit that no reload has followed.
    loaded: list[str] = field(default_factory=list)


def reach_of(function: object) -> Reach:
    reach, pending, seen = Reach(), [function], {}
    while pending:
        value = pending.pop()
        if isinstance(value, _CONSTANTS):
            reach.loaded.append(repr(value))
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, FunctionType) and not _is_in_library(value):
                reach.files.add(Path(value.__code__.co_filename))
                reach.loaded += map(_described, _codes_in(value.__code__))
            elif isinstance(value, ModuleType) and not _is_library(value.__name__):
                reach.files.update(map(Path, filter(None, [vars(value).get("__file__")])))
            pending += _values_used_by(value)
    reach.files.update(_files_that_hold(seen.values()))
    return reach


def _files_that_hold(values: Iterable[object]) -> Iterator[Path]:
    """A table or a tensor doesn't know its file, so the user's modules are asked for it."""
    data = {id(one) for one in values if not callable(one) and not isinstance(one, ModuleType)}
    for module in list(sys.modules.values()) if data else ():
        members = vars(module) if type(module) is ModuleType else {}  # a lazy one would load
        if _is_the_users(members) and not data.isdisjoint(map(id, list(members.values()))):
            yield Path(members["__file__"])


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
        members = [*value.__bases__, *filter(callable, vars(value).values())]
        return (
            [] if _is_library(value.__module__) else [sys.modules.get(value.__module__), *members]
        )
    if callable(value):  # such as a Triton kernel, or a cached function
        return [type(value), *filter(callable, getattr(value, "__dict__", {}).values())]
    return [type(value)]


def _values_of_function(function: FunctionType) -> list[object]:
    values = [*vars(function).values(), *(function.__defaults__ or ())]
    values += (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    if _is_in_library(function):  # which may still wrap one of the user's
        return [*filter(callable, values)]
    is_the_users = _is_the_users(function.__globals__)
    names = dict.fromkeys(name for code in _codes_in(function.__code__) for name in code.co_names)
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    values += _imported_inside(function) if is_the_users else ()
    visited: set[ModuleType] = set()
    for value in values:  # which grows, to follow `package.module.helper`
        if isinstance(value, ModuleType) and value not in visited:
            visited.add(value)
            members = {} if _is_library(value.__name__) else vars(value)
            values += [members[name] for name in names if name in members]
    if is_the_users or "__file__" not in function.__globals__:  # as in a notebook
        return values
    # An installed package's own state, such as a counter, would only make the caches miss.
    return [value for value in values if callable(value) or isinstance(value, ModuleType)]


def _imported_inside(function: FunctionType) -> Iterator[ModuleType]:
    for code in _codes_in(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(Exception):  # then that branch can't be traced either
                    yield __import__(
                        step.argval, function.__globals__, {}, names.argval, level.argval
                    )


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _described(code: CodeType) -> str:
    """The same in every process."""
    constants = [one for one in code.co_consts if not isinstance(one, CodeType)]
    ordered = [sorted(map(repr, one)) if isinstance(one, frozenset) else one for one in constants]
    return repr((code.co_code, code.co_names, ordered))


def _is_library(module: object) -> bool:
    """Whether a module is Python's, torch's or generated. The caches know of those already."""
    parts = str(module).split(".")
    return parts[0] == "torch" or parts[0] in sys.stdlib_module_names or "_generated" in parts


def _is_in_library(function: FunctionType) -> bool:
    return _is_library(function.__globals__.get("__name__"))


def _is_the_users(members: dict[str, object]) -> bool:
    """`members` are a module's."""
    file = members.get("__file__")
    if not isinstance(file, str) or _is_library(members.get("__name__")):
        return False
    return not any(folder in file for folder in _INSTALLED)
