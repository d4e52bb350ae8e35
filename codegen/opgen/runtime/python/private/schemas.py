"""The schemas of registered ops."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from .dispatch import Overload, is_registered

_C: Any = torch._C


def schema_of(overload: Overload) -> torch.FunctionSchema:
    return overload._schema


def arguments_by_name(
    overload: Overload, args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, object]:
    values: dict[str, object] = {one.name: one.default_value for one in overload._schema.arguments}
    values.update(zip(values, args, strict=False), **kwargs)
    return values


def overload_for(qualified_name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    return str(_C._jit_resolve_packet(qualified_name, *args, **kwargs))


@cache
def aten_overloads(name: str) -> list[tuple[Overload, list[torch.Argument]]]:
    """The overloads that change no tensor, each with its parameters."""
    packet: Any = getattr(torch.ops.aten, name, None)
    if not hasattr(packet, "overloads"):
        return []
    return [
        (overload, overload._schema.arguments)
        for overload in (getattr(packet, n or "default") for n in sorted(packet._overload_names))
        if not overload._schema.is_mutable and is_registered(overload.name())
    ]
