"""What a draft needs to know of each recorded call."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from opgen.model.schema import Schema
from opgen.recording.call import Call, View
from opgen.recording.reader import Recorded
from opgen.recording.writer import bytes_of
from opgen.runtime.python.values import name_of
from opgen.verify.sampling.recorded import by_name, old_results, views_by_label, written_labels
from opgen.verify.sampling.subject import Values

Column = tuple[Any, ...]  # one value for each call, which is None where the call has none
ENOUGH = 3  # different values, for an agreement to be more than a guess
PLENTY = 5  # for one that the sizes of tests often have by chance, as 2 x 3 and 3 x 4 do


class Content(NamedTuple):
    """Of a tensor that has elements."""

    low: float
    high: float
    has_one_negative: bool
    is_sorted: bool


@dataclass
class Seen:
    call: Call
    values: Values  # the described arguments and results
    has_values: bool
    contents: dict[str, Content] = field(default_factory=dict)  # of the tensor arguments
    written: set[str] = field(default_factory=set)
    inputs: int = 0  # checksums of the elements
    outputs: int = 0


def seen_in(recorded: Recorded, schema: Schema) -> Seen:
    """It raises if the call doesn't fit the schema."""
    call, arguments = recorded.call, by_name(schema, recorded.call)
    results = old_results(schema.returns, call.result)
    seen = Seen(call, arguments | results, recorded.has_values)
    if recorded.has_values:
        memory = recorded.memory("cpu")
        tensors = {n: view.of(memory[view.block]) for n, view in views_by_label(arguments).items()}
        for name in (name for name in arguments if name in tensors and tensors[name].numel()):
            with suppress(RuntimeError, TypeError):  # for a dtype that has no order
                seen.contents[name] = _content(tensors[name])
        seen.written = set(map(name_of, written_labels(recorded, arguments, memory)))
        after = recorded.afterwards(memory)
        seen.inputs = _checksum(tensors.values())
        seen.outputs = _checksum(v.of(after[v.block]) for v in views_by_label(results).values())
    return seen


def _content(tensor: Tensor) -> Content:
    if tensor.is_complex():
        raise TypeError
    tensor = tensor.double() if tensor.is_floating_point() else tensor.long()
    low, high = (bound.item() for bound in tensor.aminmax())
    return Content(
        low,
        high,
        bool(((tensor >= 0) | (tensor == low)).all()),
        tensor.dim() > 0 and bool((tensor.diff() >= 0).all()),
    )


def _checksum(tensors: Iterable[Tensor]) -> int:
    checksum = 0
    for tensor in (one.flatten().contiguous() for one in tensors if one.numel()):
        checksum = zlib.crc32(bytes_of(tensor), checksum)
    return checksum


def column(calls: Sequence[Seen], name: str, read: Callable[[Any], Any] = lambda x: x) -> Column:
    return tuple(None if one.values[name] is None else read(one.values[name]) for one in calls)


def distinct(values: Column) -> list[Any]:
    return list(dict.fromkeys(value for value in values if value is not None))


def explains(candidate: Column, values: Column) -> bool:
    """Whether it has the same value in each call that has one."""
    return all(
        value is None or value == other for value, other in zip(values, candidate, strict=True)
    )


def shape_of(view: View) -> tuple[int, ...]:
    return view.shape
