"""Drafts an entry for each function of a pybind11 module."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from types import ModuleType

from opgen.importing.cpp_search import Binding, Declaration, Sources
from opgen.importing.entry import Entry, quoted, todo
from opgen.importing.kernels import add_header, argument_names
from opgen.importing.pybind_signature import (
    Parameter,
    Unsupported,
    parse,
    schema_default,
    signatures,
)
from opgen.model.project import EXPLICIT, IMPLICIT


def pybind_entries(module: ModuleType, sources: Sources) -> Iterator[Entry]:
    for name, function in vars(module).items():
        if not inspect.isbuiltin(function):
            continue
        overloads = signatures(function.__name__, function.__doc__ or "")
        if not overloads:
            yield Entry(name, f"{name}(...)", problem="its docstring has no signature")
        bound = [b for b in sources.bindings if b.name == name and not b.namespace]
        if len({(binding.function, binding.template) for binding in bound}) == 1:
            bound = bound[:1] * len(overloads)
        for index, (signature, doc) in enumerate(overloads):
            full_name = f"{name}.overload{index + 1}" if index else name
            binding = bound[index] if len(bound) == len(overloads) else None
            try:
                yield _entry(full_name, signature, doc, binding, sources)
            except Unsupported as error:
                yield Entry(
                    full_name, f"{full_name}({signature.partition('(')[2]}", problem=str(error)
                )


def _entry(name: str, signature: str, doc: str, binding: Binding | None, sources: Sources) -> Entry:
    parameters, returns = parse(signature)
    declaration = sources.declaration(binding, len(parameters)) if binding else None
    names = argument_names([parameter.name for parameter in parameters], declaration)
    tensors = [n for n, p in zip(names, parameters, strict=True) if "Tensor" in p.type]
    writable = _writable(names, tensors, declaration)
    written = writable if returns == "()" else []
    arguments, lost = _arguments(names, parameters, written)
    entry = Entry(name, f"{name}({', '.join(arguments)}) -> {returns}")

    plain_name = name.partition(".")[0]
    if re.sub(r"[\W_]+", "", doc.lower()) not in ("", plain_name.lower().replace("_", "")):
        entry.lines.append(f"doc: {quoted(doc)}")
    function = binding.function if binding and binding.function else plain_name
    keys = _keys(function, binding, sources) if tensors else EXPLICIT
    template = binding.template if binding else ""
    entry.lines += ["dispatch:", f"  {keys}: {quoted(function + template)}"]
    if binding and binding.function:
        add_header(entry, function, declaration)
    else:
        entry.lines += todo("the C++ function's real name, and its header in `build.headers`")

    if declaration and _are_reordered(names, declaration.names):
        # Calls by position hide a wrong `py::arg`, but rules are written against the names.
        entry.lines += todo(
            "check the names: the binding and the function order them differently;"
            f" the function takes ({', '.join(declaration.names)})"
        )
    if written:
        entry.lines += todo("check each `!`: it marks a reference that isn't const")
    elif returns == "()" and tensors:
        entry.lines += todo(
            "it returns nothing, so it must write to a tensor: mark that `Tensor!`, or make it"
            " a return, with `structured: true` and a call in `dispatch`"
        )
    elif writable:
        entry.lines += todo(f"if it writes to {', '.join(writable)}, mark that `Tensor!`")
    if returns == "Tensor[]":
        entry.lines += todo("if it always returns as many tensors, list them: `(Tensor, Tensor)`")
    if lost:
        entry.lines += todo(f"defaults that a schema can't hold here: {', '.join(lost)}")
    if "Tensor" in returns:
        entry.lines += todo("`tensors`; torch.compile needs rules for the returns")
        if tensors:
            # Autograd saw into such a function, and doesn't see into a device's kernel.
            entry.lines += todo(f"`derivatives`, or the key {IMPLICIT} if it only calls other ops")
    return entry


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


def _arguments(
    names: list[str], parameters: list[Parameter], written: list[str]
) -> tuple[list[str], list[str]]:
    """The schema's arguments, and the defaults that were left out."""
    arguments, lost = [], []
    may_have_default = True  # only while every positional argument after it has one
    for name, parameter in reversed(list(zip(names, parameters, strict=True))):
        default = schema_default(parameter.default) if parameter.default else None
        if not parameter.is_keyword_only:
            may_have_default &= default is not None
            default = default if may_have_default else None
        if parameter.default and default is None:
            lost.append(f"{name}={parameter.default}")
        type_ = parameter.type.replace("Tensor", "Tensor!") if name in written else parameter.type
        arguments.append(f"{type_} {name}" + (f"={default}" if default else ""))
    arguments.reverse()
    positional = sum(not parameter.is_keyword_only for parameter in parameters)
    if positional < len(arguments):
        arguments.insert(positional, "*")
    return arguments, lost[::-1]


def _keys(function: str, binding: Binding | None, sources: Sources) -> str:
    """pybind11 passes tensors of any device, so only names and files can narrow this."""
    words = re.split(r"_|::", function.lower())
    if ("cpu" in words) != ("cuda" in words):
        return "CPU" if "cpu" in words else "CUDA"
    if binding is None or not binding.function:
        return "CPU, CUDA"
    defined = sources.definitions(binding)
    if defined and all(path.endswith(".cu") for path in defined):
        return "CUDA"
    has_cuda = any(re.search(r"\.cu\b|cuda", p + t, re.I) for p, t in sources.texts.items())
    return "CPU, CUDA" if has_cuda else "CPU"
