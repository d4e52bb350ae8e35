"""Drafts an entry for an op that is in torch's dispatcher."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch

from opgen.importing.cpp_search import Binding, Sources
from opgen.importing.entry import Entry, Topic, quoted, todo
from opgen.importing.fake_calls import FakeKernel
from opgen.importing.kernels import (
    CHECK_DEVICES,
    CppKernel,
    add_headers,
    add_notes,
    argument_names,
    devices_of,
    dispatch_lines,
    kernels_behind,
)
from opgen.importing.private import is_custom_op_without_backward
from opgen.importing.rules import draft_rules
from opgen.importing.validation import problem_of, schema_of
from opgen.model.devices import DEFAULT_KEYS, DEVICES
from opgen.model.project import EXPLICIT, IMPLICIT
from opgen.recording.private.registry import overload_named
from opgen.runtime.python.private import schemas
from opgen.runtime.python.private.dispatch import Overload, has_kernel
from opgen.spec import keys

_DERIVED_TAGS = ("pt2_compliant_tag", "inplace", "out", "generated")
PythonKernels = dict[tuple[str, str], Callable[..., object]]  # by qualified name and dispatch key


@contextlib.contextmanager
def recording_python_kernels() -> Iterator[PythonKernels]:
    """The dispatcher doesn't hand a Python kernel back, so they are noted as they go in."""
    kernels: PythonKernels = {}
    original: Any = torch.library.Library.impl

    def impl(
        self: torch.library.Library,
        op_name: str | Overload,
        fn: Callable[..., object],
        dispatch_key: str = "",
        **options: object,
    ) -> object:
        name = op_name if isinstance(op_name, str) else op_name.name()
        key = dispatch_key or self.dispatch_key or IMPLICIT
        kernels[f"{self.ns}::{name.rpartition('::')[2]}", key] = fn
        return original(self, op_name, fn, dispatch_key, **options)

    with patch.object(torch.library.Library, "impl", impl):
        yield kernels


def registered_entry(name: str, sources: Sources, python_kernels: PythonKernels) -> Entry:
    def has(key: str) -> bool:
        return has_kernel(name, key)

    op, full_name = overload_named(name), name.partition("::")[2]
    entry = Entry(full_name, _as_written(str(schemas.schema_of(op)).partition("::")[2]))

    found = _add_kernels(entry, op, name, sources, python_kernels)
    entry.add_tags([t.name for t in op.tags if t.name in keys.TAGS and t.name not in _DERIVED_TAGS])
    entry.problem = problem_of(entry)
    if entry.problem:
        return entry

    if found == [IMPLICIT]:
        if not has(IMPLICIT):
            entry.lines += todo("the op has no kernel for a device that opgen knows")
        elif not _python_name(python_kernels.get((name, IMPLICIT))) and "Tensor" in entry.func:
            entry.lines += todo(
                "this is right if the function only calls other ops. If it reads data or applies"
                " an autograd::Function, name its device kernels, with `tensors` and `derivatives`"
            )
        return entry
    # Without a Meta kernel, a composite one would be run on tensors that have no data.
    _add_rules(entry, op, "cuda" if found == ["CUDA"] else "cpu", has("Meta"))
    if has("AutocastCUDA") or has("AutocastCPU"):
        entry.lines += todo("`autocast`; the op has a rule now, which can't be read from here")
    # `custom_op` registers an autograd kernel whether or not it was given a backward.
    has_backward = not is_custom_op_without_backward(name)
    if has_backward and any(map(has, ("Autograd", "AutogradCPU", "AutogradCUDA"))):
        entry.lines += todo("`derivatives` and `tangents`; the op has an autograd kernel now")
    return entry


def _add_kernels(
    entry: Entry, op: Overload, name: str, sources: Sources, python_kernels: PythonKernels
) -> list[str]:
    """Add `dispatch` and the headers, and return the dispatch keys."""
    bindings = _bindings(name, sources)
    # The build that was imported may lack CUDA, which the sources still show.
    keys = [k for k in DEVICES if has_kernel(name, k) or (k in bindings and k in DEFAULT_KEYS)]
    if has_kernel(name, EXPLICIT) or has_kernel(name, f"{EXPLICIT}NonFunctional"):
        keys.append(EXPLICIT)
    elif not keys or has_kernel(name, IMPLICIT):
        keys.append(IMPLICIT)
    in_python = {key: _python_name(python_kernels.get((name, key))) for key in keys}
    bound = {key: bindings[key] for key in keys if key in bindings and not in_python[key]}
    names = _name_arguments(entry, op, list(bound.values()), sources)
    in_cpp = {key: CppKernel(binding, len(names)) for key, binding in bound.items()}

    notes: list[str] = []
    catch_all = bound.get(IMPLICIT)
    if catch_all and not catch_all.key and "Tensor" in entry.func.rpartition(" -> ")[0]:
        # torch calls any catch-all a composite, even one that reads its tensors' memory.
        served = devices_of(catch_all, len(names), sources)
        if served.keys:
            others = tuple(key for key in served.keys if key not in keys)
            behind, notes = kernels_behind(catch_all, others, names, sources)
            notes += todo(CHECK_DEVICES) if served.is_guess else []
            in_cpp |= behind
            keys = [key for key in DEVICES if key in keys or key in others]
    if IMPLICIT in keys and len(keys) > 1:
        keys.remove(IMPLICIT)
        notes += todo(f"other devices have a {IMPLICIT} kernel, which must stand alone here")
    for key in DEVICES:
        if key in bindings and key not in keys:
            notes += todo(f"{bindings[key].path} registers a kernel for {key}; this build has none")

    in_cpp = {key: in_cpp[key] for key in keys if key in in_cpp}
    _add_dispatch(entry, op, {k: in_cpp[k].text if k in in_cpp else in_python[k] for k in keys})
    add_headers(entry, in_cpp, sources)
    add_notes(entry, notes)
    return keys


def _bindings(name: str, sources: Sources) -> dict[str, Binding]:
    """The op's bindings by dispatch key. One that names a function is preferred."""
    namespace, _, full_name = name.partition("::")
    return {
        binding.key or IMPLICIT: binding
        for binding in sorted(sources.bindings, key=lambda one: bool(one.function))
        if binding.name == full_name
        # vLLM and its like name the namespace with a macro.
        and (binding.namespace == namespace or binding.namespace.isupper())
    }


def _as_written(schema: str) -> str:
    """torch prints 1e-6 as 9.9999999999999995e-07, and numbers the returns that it infers."""
    arguments, arrow, returns = schema.rpartition(" -> ")
    schema = arguments + arrow + re.sub(r" _\d+\b", "", returns)
    pattern = r'"(?:[^"\\]|\\.)*"|(\d+\.\d{10,}(?:e[-+]\d+)?)'
    return re.sub(pattern, lambda match: repr(float(match[1])) if match[1] else match[0], schema)


def _python_name(function: object) -> str:
    """A kernel's name as `module:function`, or "" if it can't be imported by one."""
    # torch.library's decorators wrap the function, which their closures call `fn` or `func`.
    for _ in range(5):
        if not inspect.isfunction(function):
            break
        function = inspect.unwrap(function)
        if not getattr(function, "__module__", "").startswith("torch."):
            name = f"{function.__module__}:{function.__qualname__}"
            return name if re.fullmatch(r"[\w.]+:(?!_$)[\w.]+", name, re.ASCII) else ""
        closure = inspect.getclosurevars(function).nonlocals
        kernels = getattr(closure.get("self"), "_backend_fns", {})
        function = (
            closure.get("fn") or closure.get("func") or kernels.get(closure.get("device_type"))
        )
    return ""


def _name_arguments(
    entry: Entry, op: Overload, bindings: list[Binding], sources: Sources
) -> list[str]:
    """Give the entry's arguments the names that the C++ has for them, and return those."""
    given = names = [argument.name for argument in schemas.schema_of(op).arguments]
    for binding in bindings:
        names = argument_names(names, sources.declaration(binding, len(given)) or binding.lambda_)
    for old, new in zip(given, names, strict=True):
        entry.func = re.sub(rf"(?<= ){old}(?=[,)=])", new, entry.func, count=1)
    return names


def _add_dispatch(entry: Entry, op: Overload, functions: dict[str, str]) -> None:
    if not any(functions.values()) and set(functions) <= set(DEFAULT_KEYS):
        entry.lines.append(f"dispatch: [{', '.join(functions)}]")
        example = f"{{{next(iter(functions))}: ns::fn}}"
        entry.lines += todo(f"to keep a kernel, name it: `dispatch: {example}`")
        return
    guess = f"{op.namespace}::{entry.name.replace('.', '_')}  # TODO: the function's real name"
    entry.lines += dispatch_lines({k: quoted(f) if f else guess for k, f in functions.items()})


def _add_rules(entry: Entry, op: Overload, device: str, has_fake: bool) -> None:
    schema = schema_of(entry)
    rules = draft_rules(FakeKernel(op, schema, device)) if has_fake else []
    if problem := problem_of(replace(entry, lines=entry.lines + rules)):
        rules = todo(f"`tensors`. These fit the fake kernel, but {problem}") + [
            line if line.startswith("#") else f"# {line}" for line in rules
        ]
    names = [value.name for value in schema.values.values() if value.holds_tensors]
    if names and not rules:
        rules = todo(f"`tensors`, with rules for {', '.join(names)}; torch.compile needs them")
    entry.add(Topic.RULES, rules)
