"""Compares drafted rules with the fake kernel, on calls that they weren't drafted from."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass

from opgen.importing.fake_calls import (
    FakeKernel,
    Point,
    Refusal,
    Spec,
    describe,
    slots,
    tensors,
    with_slots,
)
from opgen.importing.first_call import COMMON_DTYPES
from opgen.importing.input_rules import Inputs
from opgen.importing.result_rules import Result, draw


@dataclass(frozen=True)
class Verdict:
    fault: str = ""  # a call that the kernel takes, and the rules refuse or get wrong
    refusal: str = ""  # what the kernel says of a call that the rules allow


def verify(fake: FakeKernel, inputs: Inputs, results: list[Result], tries_zero: bool) -> Verdict:
    refusal = ""
    for point in _calls(fake, inputs, tries_zero):
        outcome, values = fake(point), inputs.bind(point)
        if isinstance(outcome, Refusal):
            if values is not None and all(size > 0 for size in slots(point).values()):
                refusal = refusal or outcome.message
        elif values is None:
            # torch lets a tensor with no dims stand in for most others, whatever a kernel takes.
            if all(spec.shape or not inputs.forms[n].dims for n, spec in tensors(point).items()):
                return Verdict(f"it also takes {describe(point)}")
        elif tuple(result.at(point, values) for result in results) != outcome:
            if all(spec is None or spec.is_contiguous for spec in outcome):
                return Verdict(f"it gives {', '.join(map(str, outcome))} for {describe(point)}")
            return Verdict(f"a result isn't contiguous for {describe(point)}")
    return Verdict(refusal=refusal)


def _calls(fake: FakeKernel, inputs: Inputs, tries_zero: bool) -> Iterator[Point]:
    generator = random.Random(1)
    for _ in range(60):
        values = draw(inputs, generator)
        for group in inputs.groups:
            values[group] = tuple(generator.sample(range(2, 12), generator.randrange(4)))
        for name, dtypes in inputs.dtypes.items():
            values[name] = generator.choice([d for d in dtypes if d in COMMON_DTYPES] or dtypes)
        yield inputs.point(values)
    for group_dims in ((), (7, 9)):
        start = inputs.point(dict.fromkeys(inputs.groups, group_dims))
        yield start
        yield from _other_sizes(start, tries_zero)
        yield from _other_arguments(fake, start)
        for name in inputs.sizes.keys() - inputs.integers.keys():
            for size in (1, 2, 4099):
                yield inputs.point(dict.fromkeys(inputs.groups, group_dims) | {name: size})


def _other_sizes(start: Point, tries_zero: bool) -> Iterator[Point]:
    sizes, specs = slots(start), tensors(start)
    for slot, size in sizes.items():
        edges = (0, -1) if tries_zero and slot[0] not in specs else ()
        for other in (1, 2, 3, size + 1, max(size - 1, 1), 2 * size, *edges):
            yield with_slots(start, {slot: other})
        if slot[0] in specs:
            continue
        # A product such as `groups * C` changes with either of its factors.
        for second in sizes:
            yield with_slots(start, {slot: 2 * size, second: 2 * sizes[second]})
            yield with_slots(start, {slot: 1, second: max(sizes[second] // max(size, 1), 1)})


def _other_arguments(fake: FakeKernel, start: Point) -> Iterator[Point]:
    for argument in fake.schema.arguments:
        value = start[argument.name]
        others: list[object] = [None] if argument.is_optional else []
        if isinstance(value, Spec):
            shape = value.shape
            shapes = (shape[1:], shape[:-1], (1, *shape), (3, *shape), (*shape, 1), (*shape, 3))
            others += [Spec(value.dtype, other) for other in shapes]
            others += [Spec(dtype, shape) for dtype in COMMON_DTYPES]
        elif isinstance(value, tuple):
            if not argument.required_length:
                others += [value[:-1], value + value[:1]]
            if argument.base == "bool":
                others.append(tuple(not item for item in value))
        elif isinstance(value, bool):
            others.append(not value)
        elif isinstance(value, float):
            others += [0.25, 2.0]
        elif argument.base == "ScalarType":
            others += COMMON_DTYPES
        elif argument.base == "MemoryFormat":
            others.append("channels_last")
        if argument.default and type(argument.default.value) is type(value):
            others.append(argument.default.value)
        yield from (start | {argument.name: other} for other in others)
