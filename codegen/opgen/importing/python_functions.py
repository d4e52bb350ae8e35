"""Drafts an entry for each Python function of a module, with the types that it was called with."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from opgen.importing.entry import Entry, Topic, quoted, todo
from opgen.importing.kernels import ASK_FOR_DERIVATIVES, dispatch_lines, recorded_devices
from opgen.importing.pybind_signature import Parameter, Unsupported, schema_arguments
from opgen.recording.call import Call, GeneratorState, View
from opgen.recording.targets import autograd_function_of

_TYPES = {
    View: "Tensor", bool: "bool", int: "int", float: "float", complex: "complex", str: "str",
    torch.dtype: "ScalarType", torch.device: "Device", torch.layout: "Layout",
    torch.memory_format: "MemoryFormat", GeneratorState: "Generator",
}  # fmt: skip
_ANNOTATED = re.compile(r"\b(Tensor|bool|int|float|str)\b")


def python_entry(target: str, function: Callable[..., Any], calls: Sequence[Call]) -> Entry:
    """`target` is `module:function`."""
    name = target.partition(":")[2]
    try:
        if not calls:
            raise Unsupported("no call of it was recorded, so its types are unknown")
        parameters, guessed = _parameters(_signature(function), calls)
        arguments, lost = schema_arguments([one.name for one in parameters], parameters, [])
        takes_lists = any(re.match(r"Tensor\??\[", one.type) for one in parameters)
        returns = _returns([call.result for call in calls], takes_lists)
    except (Unsupported, TypeError, ValueError) as error:
        return Entry(name, f"{name}(...)", problem=str(error), is_python=True)
    entry = Entry(name, f"{name}({', '.join(arguments)}) -> {returns}", is_python=True)
    if guessed:
        entry.add(Topic.SCHEMA, todo(f"check the types of {', '.join(guessed)}, never passed"))
    if lost:
        entry.add(Topic.SCHEMA, todo(f"defaults that a schema can't hold: {', '.join(lost)}"))
    if doc := ((inspect.isfunction(function) and inspect.getdoc(function)) or "").partition("\n\n")[
        0
    ]:
        entry.lines.append(f"doc: {quoted(' '.join(doc.split()))}")
    has_tensors = "Tensor" in ", ".join(arguments)
    keys = recorded_devices(calls) if has_tensors else ["CompositeExplicitAutograd"]
    entry.lines += dispatch_lines(dict.fromkeys(keys, quoted(target)))
    entry.lines += ASK_FOR_DERIVATIVES if has_tensors and "Tensor" in returns else []
    return entry


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if not (owner := autograd_function_of(function)):
        return inspect.signature(function)
    has_context = owner.setup_context is torch.autograd.Function.setup_context
    return inspect.signature(partial(owner.forward, None) if has_context else owner.forward)


def _parameters(
    signature: inspect.Signature, calls: Sequence[Call]
) -> tuple[list[Parameter], list[str]]:
    """With the names of those whose type is a guess."""
    bound = [signature.bind(*call.arguments, **call.keywords).arguments for call in calls]
    parameters, guessed = [], []
    for name, declared in signature.parameters.items():
        values = [given[name] for given in bound if name in given]
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
            if values:
                raise Unsupported(f"a schema can't take {declared}")
            continue
        has_default = declared.default is not declared.empty
        values += [declared.default] * has_default
        annotated = _ANNOTATED.search(str(declared.annotation))
        if all(value is None for value in values):
            guessed.append(name)
            type_ = f"{annotated[1] if annotated else 'Tensor'}?"
        else:
            type_ = _type(name, values)
            if annotated and annotated[1] == "float":
                type_ = re.sub(r"^(int|Scalar)\b", "float", type_)
        default = repr(declared.default) if has_default else None
        parameters.append(Parameter(name, type_, default, declared.kind is declared.KEYWORD_ONLY))
    return parameters, guessed


def _type(name: str, values: Iterable[object]) -> str:
    values = list(values)
    given = [value for value in values if value is not None]
    optional = "?" * (len(given) < len(values))
    lists = [value for value in given if isinstance(value, list | tuple)]
    if lists and len(lists) == len(given):
        items = [item for one in lists for item in one]
        item = _type(name, items).replace("Scalar", "float") if items else "int"
        return f"{item}[]{optional}"
    numbers = [value for value in given if type(value) is int]
    if lists and len(lists) + len(numbers) == len(given) and len({*map(len, lists)}) == 1:
        return f"int[{len(lists[0])}]{optional}"  # for which one number may stand
    types = {_TYPES.get(type(value), type(value).__name__) for value in given} or {"Tensor"}
    if types == {"int", "float"}:  # which may decide a result's dtype
        return f"Scalar{optional}"
    if len(types) > 1 or not types <= set(_TYPES.values()):
        raise Unsupported(
            f"a schema has no type for {name}, which was {' and '.join(sorted(types))}"
        )
    return types.pop() + optional


def _returns(results: list[Any], takes_lists: bool) -> str:
    if all(result is None for result in results):
        return "()"
    lengths = {len(result) if isinstance(result, list) else 0 for result in results}
    if len(lengths) == 1 and lengths.pop() > 1 and not takes_lists:
        return f"({', '.join(_type('a result', items) for items in zip(*results, strict=True))})"
    return _type("the result", results)
