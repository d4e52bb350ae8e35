"""Imports a module, and drafts an entry for each of its ops or functions."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from types import ModuleType

import torch

from opgen.build.manifest import BuildError
from opgen.importing import registered, repository
from opgen.importing.cpp_search import Sources
from opgen.importing.entry import Entry, Topic, quoted, todo
from opgen.importing.kernels import left_out_of_the_build, recorded_devices
from opgen.importing.observed.amend import amend
from opgen.importing.pybind import pybind_entries
from opgen.importing.python_functions import python_entry
from opgen.importing.validation import problem_of
from opgen.recording.private.registry import op_names
from opgen.recording.reader import Recorded, read_recording
from opgen.recording.targets import functions_of, imported, is_compiled
from opgen.spec.diagnostics import suggest


@dataclass(frozen=True)
class Request:
    module: str
    namespace: str | None = None
    is_pybind: bool = False
    patterns: tuple[str, ...] = ()  # of the ops' names; none for all
    calls: Path | None = None
    is_existing: bool = False

    @cached_property
    def recorded(self) -> dict[str, list[Recorded]]:
        """By function."""
        found: dict[str, list[Recorded]] = {}
        for one in read_recording(self.calls).calls if self.calls else ():
            if one.call.has_result:
                found.setdefault(one.call.function, []).append(one)
        return found

    @property
    def recorded_namespace(self) -> str:
        """That of the recorded ops, if they all have the same."""
        namespaces = {name.partition("::")[0] for name in self.recorded if "::" in name}
        return namespaces.pop() if len(namespaces) == 1 else ""

    def has_calls(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.recorded)


def drafted_entries(
    request: Request, namespace: str, sources: Sources, known: set[str] | None = None
) -> list[Entry]:
    """`known` has the names that need no entry."""
    if request.module.startswith("torch.ops."):
        raise BuildError(
            f"name the module that loads the ops, such as {request.module.rpartition('.')[2]}"
        )
    of_ops = request.has_calls(f"{namespace}::") and not request.is_pybind
    if request.calls and not of_ops and not request.has_calls(f"{request.module}:"):
        has = (
            f"It has calls of {', '.join(request.recorded)}"
            if request.recorded
            else "It has none, as `watch` saves none"
        )
        wanted = f"{request.module}, or of torch.ops.{namespace}"
        raise BuildError(f"{request.calls} has no recorded result of {wanted}. {has}")
    before = op_names()
    # As `python -m` would, and then where the repository keeps its packages.
    folders = [package.python_dir for package in repository.find_packages(sources.root)]
    sys.path += ["", *(str(sources.root / folder) for folder in dict.fromkeys(folders))]
    with contextlib.redirect_stdout(sys.stderr), registered.recording_python_kernels() as noted:
        module = imported(request.module)

    are_functions = request.is_pybind or (request.calls is not None and not of_ops)
    if are_functions:
        entries = _function_entries(request, module, sources, known)
    else:
        entries = _op_entries(request, namespace, sources, known, noted, before)
    for index, entry in enumerate(entries):
        function = f"{request.module}:{entry.name.partition('.')[0]}"
        calls = request.recorded.get(
            function if are_functions else f"{namespace}::{entry.name}", []
        )
        if request.calls and not entry.problem:
            amend(entry, calls, has_fixed_schema=not are_functions)
        if request.is_existing and not entry.problem:
            target = function if are_functions else _path_to_op(module, namespace, entry.name)
            entries[index] = _as_existing(entry, target, calls)
        entries[index].problem = problem_of(entries[index])
    return entries


def _function_entries(
    request: Request, module: ModuleType, sources: Sources, known: set[str] | None
) -> list[Entry]:
    entries = {entry.name: entry for entry in pybind_entries(module, sources)}
    for name, function in functions_of(module).items() if request.calls else ():
        if not is_compiled(function):
            target = f"{request.module}:{name}"
            calls = [one.call for one in request.recorded.get(target, [])]
            entries[name] = python_entry(target, function, calls)
    if not entries:
        hint = "Name the compiled module itself, such as mylib._C."
        raise BuildError(f"{request.module} has no pybind11 function. {hint}")
    names = _chosen(list(entries), request.patterns, known)
    for name in names:
        entries[name].problem = problem_of(entries[name])
    return [entries[name] for name in names]


def _op_entries(
    request: Request,
    namespace: str,
    sources: Sources,
    known: set[str] | None,
    noted: registered.PythonKernels,
    before: set[str],
) -> list[Entry]:
    after, prefix = op_names(), f"{namespace}::"
    names = sorted(name.removeprefix(prefix) for name in after if name.startswith(prefix))
    if not names:
        found = sorted({name.partition("::")[0] for name in after - before})
        hint = f"It adds ops to {', '.join(found)}." if found else "For functions, add --pybind."
        raise BuildError(f"{request.module} registers no op in the namespace '{namespace}'. {hint}")
    unbuilt = {
        binding.name: binding
        for binding in sources.bindings
        if binding.namespace == namespace and binding.name not in names
        if binding.needs_cuda or binding.key == "CUDA"
    }
    return [
        left_out_of_the_build(unbuilt[name])
        if name in unbuilt
        else registered.registered_entry(prefix + name, sources, noted)
        for name in _chosen([*names, *unbuilt], request.patterns, known)
    ]


def _chosen(names: list[str], patterns: tuple[str, ...], known: set[str] | None) -> list[str]:
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = {n for n in names if n == pattern or fnmatchcase(n.partition(".")[0], pattern)}
        if not found:
            raise BuildError(f"no op matches '{pattern}'; {suggest(pattern, names)}")
        chosen |= found
    return [name for name in names if name in chosen and name not in (known or ())]


def _path_to_op(module: ModuleType, namespace: str, name: str) -> str:
    """By way of a module that loads the op, and has imported torch."""
    inside = (one for key, one in sys.modules.items() if key.startswith(f"{module.__name__}."))
    homes = (one for one in (module, *inside) if vars(one).get("torch") is torch)
    return f"{next(homes, torch).__name__}:torch.ops.{namespace}.{name}"


def _as_existing(entry: Entry, target: str, calls: list[Recorded]) -> Entry:
    """Without the lines that say what to generate."""
    lines = [f"existing: {quoted(target)}"]
    if target.startswith("torch:"):
        lines += todo("in place of the first `torch`, name a module that loads the op and torch")
    if devices := recorded_devices(one.call for one in calls):
        lines.append(f"dispatch: [{', '.join(devices)}]")
    lines += (line for topic in Topic for line in entry.take(topic))
    return Entry(entry.name, entry.func, lines)
