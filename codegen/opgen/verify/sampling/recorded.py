"""The recorded calls of an op, as its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opgen.build.manifest import BuildError
from opgen.model.project import Op, Project
from opgen.model.schema import Schema, Symbol, Value
from opgen.recording.call import (
    Call,
    GeneratorState,
    View,
    counted,
    leaves_in,
    map_leaves,
    rebuilt,
    views_in,
)
from opgen.recording.reader import Recorded, read_recording
from opgen.runtime.python.calls.arguments import repeated
from opgen.runtime.python.values import show, show_tensor
from opgen.verify.conformance.compare import differing_bits
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.selection import Selection, Unit
from opgen.verify.sampling.subject import Values

_MOST_SHOWN = 4  # items of a list
_SCALARS: dict[str, Any] = {
    **dict.fromkeys(("int", "SymInt", "bool", "SymBool"), int),
    **dict.fromkeys(("complex", "Scalar"), int | float | complex),
    "float": int | float,
    "str": str,
    "Tensor": View,
}


def selected_units(project: Project, selection: Selection) -> tuple[list[Unit], list[str]]:
    """Each with its recorded calls, if there is a recording, and remarks on those that none has."""
    units = selection.units_of(project)
    if selection.calls is None:
        return units, []
    recording = read_recording(selection.calls)
    recording.check_memory()
    found = _calls_by_op(recording.calls, project.entries)
    names = {op.schema.full_name for op in project.entries}
    if not names & found.keys():
        has = f"It has calls of {', '.join(found)}" if found else "It is empty"
        raise BuildError(f"{selection.calls} has no call of an op in {project.file_name}. {has}")
    remarks = [f"no entry for the recorded {name}" for name in found if name not in names]
    for (function, why), count in recording.left_out.items():
        remarks.append(f"the recording left out {counted(count, 'call')} of {function}: {why}")
    return [replace(u, calls=found.get(u.op.schema.full_name, ())) for u in units], remarks


def _calls_by_op(calls: Iterable[Recorded], ops: Iterable[Op]) -> dict[str, list[Recorded]]:
    """By the op's full name. A call that belongs to none is under its function's name."""
    calls, ops = list(calls), list(ops)
    of_ops = {one.call.name.partition(".")[0] for one in calls if one.call.is_of_op}
    found: dict[str, list[Recorded]] = {}
    for recorded in calls:
        call = recorded.call
        named = [op for op in ops if op.is_existing and op.kernels[0].target == call.function]
        if call.is_of_op:
            named = [op for op in ops if op.schema.full_name == call.name]
        elif call.name not in of_ops or named:  # or else it is the Python wrapper of an op
            named = [op for op in ops if op.schema.name == call.name]
        # A function has no overload's name, so its arguments decide.
        best = next((op for op in named if len(named) > 1 and fits(op.schema, call)), None)
        op = best or next(iter(named), None)
        found.setdefault(op.schema.full_name if op else call.function, []).append(recorded)
    return found


def by_name(schema: Schema, call: Call) -> Values:
    """The described arguments, with the schema's defaults."""
    arguments = schema.public.arguments
    positional = [one.name for one in arguments if not one.is_keyword_only]
    if len(call.arguments) > len(positional):
        given = f"the call has {len(call.arguments)} positional arguments"
        raise Mismatch(f"{given}, and the op takes {len(positional)}")
    values = dict(zip(positional, call.arguments, strict=False))
    for name in call.keywords:
        if name in values or all(one.name != name for one in arguments):
            raise Mismatch(f"the call has the keyword {name}, which the op doesn't take")
    values |= call.keywords
    for argument in (one for one in arguments if one.name not in values):
        if argument.default is None:
            raise Mismatch(f"the call doesn't pass {argument.name}, which has no default")
        values[argument.name] = map_leaves(_literal, argument.default.value)
    return {one.name: _as_taken(one, values[one.name]) for one in arguments}


def _literal(value: object) -> object:
    return getattr(torch, value.name) if isinstance(value, Symbol) else value


def _as_taken(argument: Value, value: Any) -> Any:
    if value is None:
        return [] if argument.takes_none else None
    if argument.base == "float" and type(value) is int:
        return float(value)
    return repeated(value, argument.list_size) if argument.list_size else value


def fits(schema: Schema, call: Call) -> bool:
    """Whether the arguments are of the schema's types."""
    try:
        values = by_name(schema, call)
    except Mismatch:
        return False
    return all(_is_of_type(one, values[one.name]) for one in schema.public.arguments)


def _is_of_type(argument: Value, value: object) -> bool:
    if value is None:
        return argument.is_optional
    items = (item for item in leaves_in(value) if item is not None)
    kind = _SCALARS.get(argument.base, object)
    return argument.is_list == isinstance(value, list) and all(isinstance(i, kind) for i in items)


def real_values(described: Values, memory: list[Tensor]) -> Values:
    return {name: rebuilt(value, memory) for name, value in described.items()}


def requiring_grad(described: Values, names: Iterable[str]) -> list[str]:
    """The labels of the tensors that did, among those of some arguments."""
    views = views_by_label({name: described[name] for name in names})
    return [label for label, view in views.items() if view.requires_grad]


def old_results(returns: Sequence[Value], result: object) -> Values:
    """By the name of each return."""
    items = result if isinstance(result, list) else [] if result is None else [result]
    items = [result] if len(returns) == 1 else items
    if len(items) != len(returns):
        returned = counted(len(items), "value")
        raise Mismatch(f"it returned {returned}, and the op has {len(returns)} returns")
    return {one.name: item for one, item in zip(returns, items, strict=True)}


def views_by_label(described: Values) -> dict[str, View]:
    found: dict[str, View] = {}
    for name, value in described.items():
        is_list = isinstance(value, list)
        items = {f"{name}[{i}]": one for i, one in enumerate(value)} if is_list else {name: value}
        found |= {label: one for label, one in items.items() if isinstance(one, View)}
    return found


def written_labels(recorded: Recorded, described: Values, memory: list[Tensor]) -> list[str]:
    """The tensors in which the call changed a bit."""
    after = recorded.afterwards(memory)
    return [
        label
        for label, view in views_by_label(described).items()
        if view.block in recorded.call.written
        if differing_bits(view.of(memory[view.block]), view.of(after[view.block])).any()
    ]


def show_call(described: Values) -> str:
    def text(value: object) -> str:
        if isinstance(value, list):
            more = [f"and {len(value) - _MOST_SHOWN} more"] if len(value) > _MOST_SHOWN else []
            return f"[{', '.join([*map(text, value[:_MOST_SHOWN]), *more])}]"
        if isinstance(value, GeneratorState):
            return "a generator"
        return show_tensor(value.dtype, value.shape) if isinstance(value, View) else show(value)

    return ", ".join(f"{name}={text(value)}" for name, value in described.items())


def dtype_of(call: Call) -> str:
    """That of the first floating tensor, or else of the first."""
    dtypes = [view.dtype for view in views_in(call.given)]
    return show(min(dtypes, key=lambda one: not one.is_floating_point)) if dtypes else ""


def of_dtypes(calls: Iterable[Recorded], selection: Selection) -> list[Recorded]:
    return [one for one in calls if not selection.dtypes or dtype_of(one.call) in selection.dtypes]


def device_of(call: Call) -> str:
    """The type of the one that it ran on."""
    devices = (torch.device(block.device).type for block in call.blocks)
    return next((device for device in devices if device != "cpu"), "cpu")


def device_for(call: Call, selection: Selection) -> str:
    """Where to make the call: "" for where it was made. `--device` moves it."""
    stays = not selection.devices or device_of(call) in selection.devices
    return "" if stays else selection.devices[0]


def why_absent(call: Call, device: str) -> str:
    for name in [device] if device else {block.device for block in call.blocks}:
        wanted = torch.device(name)
        module = getattr(torch, wanted.type, None)
        if not module or not module.is_available() or module.device_count() <= (wanted.index or 0):
            return f"no {name} device" + ("" if device else "; --device cpu replays them there")
    return ""
