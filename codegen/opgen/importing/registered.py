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
from opgen.importing.entry import Entry, comment, quoted, todo
from opgen.importing.fake_calls import FakeKernel
from opgen.importing.kernels import add_header, argument_names
from opgen.importing.private import all_op_names, is_custom_op_without_backward
from opgen.importing.rules import draft_rules
from opgen.importing.validation import problem_of, schema_of
from opgen.model.devices import DEFAULT_KEYS, DEVICES
from opgen.model.project import EXPLICIT, IMPLICIT
from opgen.runtime.python.private import schemas
from opgen.runtime.python.private.dispatch import Overload, has_kernel
from opgen.spec import keys

_DERIVED_TAGS = ("pt2_compliant_tag", "inplace", "out", "generated")
PythonKernels = dict[tuple[str, str], Callable[..., object]]  # by qualified name and dispatch key


def op_names() -> set[str]:
    return {name for name in all_op_names() if "::_opgen" not in name}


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

    namespace, _, full_name = name.partition("::")
    plain_name, _, overload = full_name.partition(".")
    op = getattr(getattr(getattr(torch.ops, namespace), plain_name), overload or "default")
    entry = Entry(full_name, _as_written(str(schemas.schema_of(op)).partition("::")[2]))

    devices = [key for key in DEVICES if has(key)]
    if has(EXPLICIT) or has(f"{EXPLICIT}NonFunctional"):
        found = [*devices, EXPLICIT]
    else:
        found = devices or [IMPLICIT]
    bindings = {
        binding.key or IMPLICIT: binding
        for binding in sources.bindings
        if binding.function
        and binding.name == full_name
        # vLLM and its like name the namespace with a macro.
        and (binding.namespace == namespace or binding.namespace.isupper())
    }
    functions = {key: _python_name(python_kernels.get((name, key))) for key in found}
    _add_dispatch(entry, op, functions, bindings, sources)
    if devices and has(IMPLICIT):
        entry.lines += todo(f"other devices have a {IMPLICIT} kernel, which must stand alone here")
    if tags := [t.name for t in op.tags if t.name in keys.TAGS and t.name not in _DERIVED_TAGS]:
        entry.lines.append(f"tags: [{', '.join(tags)}]")
    entry.problem = problem_of(entry)
    if entry.problem:
        return entry

    if found == [IMPLICIT]:
        if not has(IMPLICIT):
            entry.lines += todo("the op has no kernel for a device that opgen knows")
        elif not functions[IMPLICIT] and "Tensor" in entry.func:
            entry.lines += _catch_all_doubt(bindings.get(IMPLICIT), sources)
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


def _catch_all_doubt(binding: Binding | None, sources: Sources) -> list[str]:
    lines = todo(
        "this is right if the function only calls other ops. If it reads data or applies"
        " an autograd::Function, name its device kernels, with `tensors` and `derivatives`"
    )
    if binding is None:
        return lines
    for one in sources.device_functions(binding):
        lines += comment(f"Its file calls {one.function}({', '.join(one.names)}), of {one.path}")
    return lines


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


def _add_dispatch(
    entry: Entry,
    op: Overload,
    functions: dict[str, str],
    bindings: dict[str, Binding],
    sources: Sources,
) -> None:
    in_cpp = {key: bindings[key] for key in functions if key in bindings and not functions[key]}
    functions = functions | {key: one.function + one.template for key, one in in_cpp.items()}
    if not any(functions.values()) and set(functions) <= set(DEFAULT_KEYS):
        entry.lines.append(f"dispatch: [{', '.join(functions)}]")
        example = f"{{{next(iter(functions))}: ns::fn}}"
        entry.lines += todo(f"to keep a kernel, name it: `dispatch: {example}`")
        return
    entry.lines.append("dispatch:")
    guess = f"{op.namespace}::{entry.name.replace('.', '_')}"
    for function in dict.fromkeys(functions.values()):
        served = ", ".join(key for key in functions if functions[key] == function)
        text = quoted(function) if function else f"{guess}  # TODO: the function's real name"
        entry.lines.append(f"  {served}: {text}")
    given = [argument.name for argument in schemas.schema_of(op).arguments]
    for binding in {binding.function: binding for binding in in_cpp.values()}.values():
        declaration = sources.declaration(binding, len(given))
        add_header(entry, binding.function, declaration)
        for old, new in zip(given, argument_names(given, declaration), strict=True):
            entry.func = re.sub(rf"(?<= ){old}(?=[,)=])", new, entry.func, count=1)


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
    entry.lines += rules
