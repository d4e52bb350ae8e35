"""Puts a recorder in front of the ops of a namespace, or the functions of a module."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from opgen.build.manifest import BuildError
from opgen.recording.private.interception import intercepted
from opgen.recording.private.registry import op_names, overload_named
from opgen.recording.recorder import Recorder
from opgen.runtime.python.private.schemas import schema_of

_OPS = "torch.ops."


def record_calls_of(target: str, recorder: Recorder, stack: ExitStack) -> None:
    """`target` is `module`, `torch.ops.namespace` or `module:torch.ops.namespace`."""
    module, _, attribute = target.rpartition(":")
    if not attribute.startswith(_OPS):
        if module:
            raise BuildError(f"--of takes a module, or {module}:torch.ops.NAMESPACE, not {target}")
        _record_functions(imported(target), recorder)
        return
    namespace = attribute.removeprefix(_OPS)
    if module or not _ops_in(namespace):
        imported(module or namespace, f" Name the module that loads the ops: MODULE:{attribute}")
    if not (names := _ops_in(namespace)):
        raise BuildError(f"{module or namespace} registers no op in {attribute}")
    for name in names:
        op = overload_named(name)
        keywords = [one.name for one in schema_of(op).arguments if one.kwarg_only]
        observer = _OpObserver(name, keywords, recorder)
        stack.enter_context(intercepted(op, observer, sees_autograd=False))


def imported(module: str, hint: str = "") -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise BuildError(f"can't import {module}: {why}{hint and '.'}{hint}") from None


def _ops_in(namespace: str) -> list[str]:
    return sorted(name for name in op_names() if name.startswith(f"{namespace}::"))


@dataclass(frozen=True)
class _OpObserver:
    name: str
    keywords: list[str]
    recorder: Recorder

    def observe(self, run: Callable[[], object], values: dict[str, Any]) -> object:
        arguments = [value for name, value in values.items() if name not in self.keywords]
        return self.recorder.record(
            self.name, run, arguments, {n: values[n] for n in self.keywords}
        )

    def pass_over(self, values: dict[str, Any], is_last: bool) -> None:
        if is_last:
            self.recorder.leave_out(self.name, "it has a tensor that is not plain strided memory")


def autograd_function_of(function: object) -> type[torch.autograd.Function] | None:
    """The class, if this is its `apply`."""
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else None
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def is_compiled(function: object) -> bool:
    return inspect.isbuiltin(function) and not autograd_function_of(function)


def functions_of(module: ModuleType) -> dict[str, Callable[..., Any]]:
    """Its compiled functions, and the public Python ones that it or its package defines."""
    package, exported = module.__name__.partition(".")[0], getattr(module, "__all__", ())

    def is_own(name: str, function: object) -> bool:
        if not inspect.isroutine(function):
            return False
        home = getattr(autograd_function_of(function) or function, "__module__", None) or ""
        if is_compiled(function) and home == module.__name__:
            return True
        return not name.startswith("_") and (name in exported or home.partition(".")[0] == package)

    return {name: one for name, one in vars(module).items() if is_own(name, one)}


def _record_functions(module: ModuleType, recorder: Recorder) -> None:
    functions = functions_of(module)
    if not functions:
        hint = f"For its ops, say --of {module.__name__}:torch.ops.NAMESPACE"
        raise BuildError(f"{module.__name__} has no function of its own. {hint}")
    wrappers = {
        id(function): _wrapped(f"{module.__name__}:{name}", function, recorder)
        for name, function in reversed(functions.items())
    }
    # Other modules have bound the functions already, as by `from ._C import shrink`.
    for other in [one for one in sys.modules.values() if isinstance(one, ModuleType)]:
        names = object.__getattribute__(other, "__dict__")  # `vars` would wake a lazy module
        names.update({n: wrappers[id(one)] for n, one in names.items() if id(one) in wrappers})


def _wrapped(name: str, function: Callable[..., Any], recorder: Recorder) -> Callable[..., Any]:
    def wrapper(*args: object, **kwargs: object) -> object:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        return recorder.record(name, functools.partial(function, *args, **kwargs), args, kwargs)

    outer: Callable[..., Any] = wrapper if inspect.isfunction(function) else _Builtin(name, wrapper)
    functools.update_wrapper(outer, function)
    for_torchscript = getattr(function, "__prepare_scriptable__", lambda: function)
    vars(outer)["__prepare_scriptable__"] = for_torchscript
    return outer


class _Builtin:
    """Like a compiled function, and unlike a Python one, it doesn't become a method in a class."""

    def __init__(self, name: str, call: Callable[..., Any]) -> None:
        self._name, self._call = name, call

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> object:
        """Such as `cache_clear`."""
        return getattr(vars(self).get("__wrapped__"), name)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._name,)
