"""Drafts an entry for each function of a pybind11 module."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from types import ModuleType

from opgen.importing.cpp_devices import GUESSED, Devices, named_device
from opgen.importing.cpp_search import Binding, Declaration, Sources
from opgen.importing.entry import Entry, Topic, quoted, todo
from opgen.importing.kernels import (
    ASK_FOR_DERIVATIVES,
    CHECK_DEVICES,
    CppKernel,
    add_headers,
    add_notes,
    argument_names,
    devices_of,
    dispatch_lines,
    kernels_behind,
    left_out_of_the_build,
)
from opgen.importing.pybind_signature import (
    Unsupported,
    parse,
    schema_arguments,
    signatures,
)
from opgen.importing.python_wrappers import Writes, declared_writes
from opgen.model.project import EXPLICIT


def pybind_entries(module: ModuleType, sources: Sources) -> Iterator[Entry]:
    functions = {name: one for name, one in vars(module).items() if inspect.isbuiltin(one)}
    bindings = [binding for binding in sources.bindings if not binding.namespace]
    writes = declared_writes(sources.root, module.__name__)
    for name, function in functions.items():
        overloads = signatures(function.__name__, function.__doc__ or "")
        if not overloads:
            yield Entry(name, f"{name}(...)", problem="its docstring has no signature")
        bound = _by_overload([one for one in bindings if one.name == name], len(overloads))
        # Nothing says which overload a wrapper calls.
        declared = writes.get(name, {}) if len(overloads) == 1 else {}
        for index, (signature, doc) in enumerate(overloads):
            full_name = f"{name}.overload{index + 1}" if index else name
            try:
                yield _entry(full_name, signature, doc, bound[index], declared, sources)
            except Unsupported as error:
                yield Entry(
                    full_name, f"{full_name}({signature.partition('(')[2]}", problem=str(error)
                )
    own_files = {binding.path for binding in bindings if binding.name in functions}
    for binding in bindings:
        if binding.needs_cuda and binding.path in own_files and binding.name not in functions:
            yield left_out_of_the_build(binding)


def _by_overload(bound: list[Binding], count: int) -> list[list[Binding]]:
    """Each overload has no known binding, or one, or one without CUDA and then one with it."""
    if len({(binding.function, binding.template) for binding in bound}) == 1:
        return [bound[:1]] * count
    if len(bound) == count:
        return [[binding] for binding in bound]
    if count == 1 and sorted(binding.needs_cuda for binding in bound) == [False, True]:
        return [sorted(bound, key=lambda binding: binding.needs_cuda)]
    return [[]] * count


def _entry(
    name: str, signature: str, doc: str, bound: list[Binding], writes: Writes, sources: Sources
) -> Entry:
    parameters, returns = parse(signature)
    declaration = sources.declaration(bound[0], len(parameters)) if bound else None
    names = argument_names([parameter.name for parameter in parameters], declaration)
    tensors = [n for n, p in zip(names, parameters, strict=True) if "Tensor" in p.type]
    declared = {
        one: writes.get(index, False) or writes.get(one, False)
        for index, one in enumerate(names)
        if one in tensors and (index in writes or one in writes)
    }
    writable = [one for one in _writable(names, tensors, declaration) if one not in declared]
    guessed = writable if returns == "()" else []
    written = guessed + [one for one, is_written in declared.items() if is_written]
    arguments, lost = schema_arguments(names, parameters, written)
    entry = Entry(name, f"{name}({', '.join(arguments)}) -> {returns}")

    plain_name = name.partition(".")[0]
    if re.sub(r"[\W_]+", "", doc.lower()) not in ("", plain_name.lower().replace("_", "")):
        entry.lines.append(f"doc: {quoted(doc)}")
    unknown = Binding("", "", plain_name, "", "")
    _add_dispatch(entry, bound or [unknown], names, bool(tensors), sources)

    if declaration and _are_reordered(names, declaration.names):
        # Calls by position hide a wrong `py::arg`, but rules are written against the names.
        entry.lines += todo(
            "check the names: the binding and the function order them differently;"
            f" the function takes ({', '.join(declaration.names)})"
        )
    entry.add(
        Topic.WRITES,
        _doubts_on_writes(guessed, writable, bool(tensors) and returns == "()" and not written),
    )
    if returns == "Tensor[]":
        doubt = todo("if it always returns as many tensors, list them: `(Tensor, Tensor)`")
        entry.add(Topic.RETURNS, doubt)
    if lost:
        entry.add(Topic.SCHEMA, todo(f"defaults that a schema can't hold here: {', '.join(lost)}"))
    if "Tensor" in returns:
        entry.add(Topic.RULES, todo("`tensors`; torch.compile needs rules for the returns"))
        entry.lines += ASK_FOR_DERIVATIVES if tensors else []
    return entry


def _doubts_on_writes(guessed: list[str], writable: list[str], has_no_effect: bool) -> list[str]:
    if guessed:
        return todo(f"check the `!` of {', '.join(guessed)}: the reference isn't const")
    if has_no_effect:
        return todo(
            "it returns nothing, so it must write to a tensor: mark that `Tensor!`, or make it"
            " a return, with `structured: true` and a call in `dispatch`"
        )
    return todo(f"if it writes to {', '.join(writable)}, mark that `Tensor!`") if writable else []


def _are_reordered(names: list[str], declared: list[str]) -> bool:
    return any(
        name != other and name in declared for name, other in zip(names, declared, strict=True)
    )


def _writable(names: list[str], tensors: list[str], declaration: Declaration | None) -> list[str]:
    if declaration is None:
        return []
    found = [
        name
        for name, text in zip(names, declaration.parameters, strict=True)
        if name in tensors and "&" in text and not re.search(r"\bconst\b", text)
    ]
    # Some libraries take every tensor so, which says nothing.
    return found if len(found) < len(tensors) or len(found) == 1 else []


def _add_dispatch(
    entry: Entry, bound: list[Binding], names: list[str], takes_tensors: bool, sources: Sources
) -> None:
    kernels = {EXPLICIT: CppKernel(bound[0], len(names))}
    notes: list[str] = []
    if takes_tensors and len(bound) == 1:
        devices = _devices(bound[0], len(names), sources)
        kernels, notes = kernels_behind(bound[0], devices.keys, names, sources)
        notes += todo(CHECK_DEVICES) if devices.is_guess else []
    elif takes_tensors:
        kernels = {}
        for key, binding in zip(("CPU", "CUDA"), bound, strict=True):
            found, more = kernels_behind(binding, (key,), names, sources)
            kernels, notes = kernels | found, notes + more
    texts = {key: quoted(one.text or one.binding.name) for key, one in kernels.items()}
    entry.lines += dispatch_lines(texts)
    if not all(kernel.text for kernel in kernels.values()):
        entry.lines += todo("the C++ function's real name, and its header in `build.headers`")
    add_headers(entry, kernels, sources)
    add_notes(entry, notes)


def _devices(binding: Binding, count: int, sources: Sources) -> Devices:
    """pybind11 passes tensors of any device, so only the sources can narrow this."""
    for found in (devices_of(binding, count, sources), named_device(binding.name)):
        if found.keys:
            return found
    if binding.needs_cuda:
        return Devices(("CUDA",))
    return GUESSED if sources.mention_cuda or not binding.function else Devices(("CPU",))
