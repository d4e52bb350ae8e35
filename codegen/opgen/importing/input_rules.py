"""Finds which of a call's sizes, ranks and dtypes are fixed, and which must change together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, count, islice
from typing import Any, TypeVar

import torch

from opgen.importing.fake_calls import (
    FakeKernel,
    Point,
    Refusal,
    Slot,
    Spec,
    slots,
    tensors,
    with_slots,
)
from opgen.importing.first_call import COMMON_DTYPES
from opgen.model.dtypes import DTYPES

_Item = TypeVar("_Item")
_MAX_SUBSETS = 800
MARKER = 1009  # a size that stands out in a result
BATCH = "..."


@dataclass(frozen=True)
class Dim:
    """`scale * name + offset`. A written size has no name."""

    name: str
    scale: int = 1
    offset: int = 0

    def at(self, values: dict[str, Any]) -> Any:
        return self.scale * values[self.name] + self.offset if self.name else self.offset

    def __str__(self) -> str:
        if not self.name:
            return str(self.offset)
        text = self.name if self.scale == 1 else f"{self.scale} * {self.name}"
        sign = "+" if self.offset > 0 else "-"
        return f"{text} {sign} {abs(self.offset)}" if self.offset else text


@dataclass(frozen=True)
class Form:
    dtype: str
    dims: tuple[Dim, ...]
    group: str = ""  # of any number of dims
    position: int = 0  # of the group

    def shape(self, values: dict[str, Any]) -> tuple[Any, ...]:
        sizes = [dim.at(values) for dim in self.dims]
        return (*sizes[: self.position], *values.get(self.group, ()), *sizes[self.position :])


@dataclass
class Inputs:
    start: Point
    forms: dict[str, Form] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of dims and integers, at the start
    dtypes: dict[str, list[str]] = field(default_factory=dict)  # the first is the start's

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(form.group for form in self.forms.values() if form.group))

    @property
    def integers(self) -> dict[str, Slot]:
        return {_text(slot): slot for slot in slots(self.start) if slot[0] not in self.forms}

    def point(self, changes: dict[str, Any]) -> Point:
        dtypes = {name: found[0] for name, found in self.dtypes.items()}
        values: dict[str, Any] = {**self.sizes, **dtypes, **changes}
        point = with_slots(self.start, {slot: values[name] for name, slot in self.integers.items()})
        for name, form in self.forms.items():
            point[name] = Spec(values.get(form.dtype, form.dtype), form.shape(values))
        return point

    def bind(self, point: Point) -> dict[str, Any] | None:
        """What the names stand for in this call, or None if the rules refuse it."""
        given = slots(point)
        values = {name: given[slot] for name, slot in self.integers.items() if slot in given}
        for name, form in self.forms.items():
            if point[name] is None:
                continue
            dtype, shape = point[name].dtype, point[name].shape
            end = form.position + len(shape) - len(form.dims)
            if end < form.position or (end > form.position and not form.group):
                return None
            if dtype not in self.dtypes.get(form.dtype, [form.dtype]):
                return None
            group = shape[form.position : end]
            if form.group == BATCH:
                try:
                    group = tuple(torch.broadcast_shapes(values.pop(BATCH, ()), group))
                except RuntimeError:
                    return None
            found = [(form.dtype, dtype), (form.group, group)]
            for dim, size in zip(form.dims, shape[: form.position] + shape[end:], strict=True):
                value = (size - dim.offset) // dim.scale
                if dim.at({dim.name: value}) != size:
                    return None
                found.append((dim.name, value))
            if any(key and values.setdefault(key, value) != value for key, value in found):
                return None
        return values

    def fresh(self, letters: Iterable[str]) -> str:
        taken = {*self.start, *self.sizes, *self.dtypes, *self.groups}
        return next(n for n in chain(letters, map("X{}".format, count())) if n not in taken)


def _text(slot: Slot) -> str:
    return slot[0] if slot[1] is None else f"{slot[0]}[{slot[1]}]"


def find_inputs(fake: FakeKernel, start: Point) -> Inputs:
    inputs = Inputs(start)
    dtypes, dims = _find_dtypes(fake, inputs), _find_dims(fake, inputs)
    for name, spec in tensors(start).items():
        found = (dims.get((name, i), Dim("", offset=size)) for i, size in enumerate(spec.shape))
        inputs.forms[name] = Form(dtypes.get(name, spec.dtype), tuple(found))
    _spread_sizes(fake, inputs)
    _find_groups(fake, inputs)
    return inputs


def _smallest_sets(items: list[_Item], can_change: Callable[[tuple[_Item, ...]], bool]) -> None:
    """Offer sets, smallest first, until each item is in one that can change."""
    left = set(items)
    for size in range(1, len(items) + 1):
        for subset in islice(combinations([i for i in items if i in left], size), _MAX_SUBSETS):
            if left.issuperset(subset) and can_change(subset):
                left.difference_update(subset)


def _find_dtypes(fake: FakeKernel, inputs: Inputs) -> dict[str, str]:
    specs, variables = tensors(inputs.start), {}

    def can_change(names: tuple[str, ...]) -> bool:
        def takes(dtype: str) -> bool:
            return fake.accepts(inputs.start | {n: Spec(dtype, specs[n].shape) for n in names})

        first, *others = {specs[name].dtype for name in names}
        if others or not any(takes(dtype) for dtype in COMMON_DTYPES if dtype != first):
            return False
        variable = inputs.fresh("TUVWX")
        taken = [dtype for dtype in DTYPES if dtype != first and hasattr(torch, dtype)]
        inputs.dtypes[variable] = [first, *filter(takes, taken)]
        variables.update(dict.fromkeys(names, variable))
        return True

    _smallest_sets(list(specs), can_change)
    return variables


def _find_dims(fake: FakeKernel, inputs: Inputs) -> dict[Slot, Dim]:
    start, specs = inputs.start, tensors(inputs.start)
    sizes = slots(start)
    inputs.sizes = {_text(slot): size for slot, size in sizes.items() if slot[0] not in specs}
    dims: dict[Slot, Dim] = {}

    def can_change(tied: tuple[Slot, ...]) -> bool:
        integers = [slot for slot in tied if slot[0] not in specs]
        base = min(integers or tied, key=sizes.__getitem__)
        unit = max(sizes[base], 1)
        scales = {slot: max(round(sizes[slot] / unit), 1) for slot in tied}

        def takes(step: int) -> bool:
            return fake.accepts(with_slots(start, {s: sizes[s] + scales[s] * step for s in tied}))

        if not takes(unit) and not takes(1):
            return False
        if integers:
            name, step = _text(base), 1
        else:
            is_last = base[1] == len(specs[base[0]].shape) - 1
            name = inputs.fresh("DKEFGHJ" if is_last else "NMLCPQR")
            # The sizes may have to be even, or a multiple of a vector's width.
            steps = (n for n in range(1, unit + 1) if unit % n == 0)
            step = next((n for n in steps if takes(n) and takes(3 * n)), 1)
            inputs.sizes[name] = unit // step
        for slot in tied:
            scale = scales[slot] * step
            dims[slot] = Dim(name, scale, sizes[slot] - scale * inputs.sizes[name])
        return True

    _smallest_sets(list(sizes), can_change)
    return dims


def _spread_sizes(fake: FakeKernel, inputs: Inputs) -> None:
    """Give each name a value of its own, so that none is taken for another."""
    for name, size in inputs.sizes.items():
        for other in (*range(size + 1, size + 20), 2 * size):
            if other not in inputs.sizes.values() and fake.accepts(inputs.point({name: other})):
                inputs.sizes[name] = other
                break


def _find_groups(fake: FakeKernel, inputs: Inputs) -> None:
    before = fake(inputs.point({}))

    def can_change(names: tuple[str, ...]) -> bool:
        group, forms = inputs.fresh("SBAYZ"), inputs.forms
        for positions in _positions([len(forms[name].dims) for name in names]):
            grouped = forms | {
                name: replace(forms[name], group=group, position=position)
                for name, position in zip(names, positions, strict=True)
            }
            after = fake(replace(inputs, forms=grouped).point({group: (MARKER,)}))
            if not isinstance(after, Refusal) and tuple(map(_unmarked, after)) == before:
                inputs.forms = grouped
                return True
        return False

    _smallest_sets(list(inputs.forms), can_change)


def _positions(ranks: list[int]) -> Iterator[list[int]]:
    for index in range(min(ranks) + 1):
        yield [index] * len(ranks)
        yield [rank - index for rank in ranks]


def _unmarked(spec: Spec | None) -> Spec | None:
    if spec is None:
        return None
    return replace(spec, shape=tuple(size for size in spec.shape if size != MARKER))


def broadcasting(inputs: Inputs) -> Inputs | None:
    """Replace the leading groups of dims by `...`. Return None unless there are several."""
    leading = {n: form for n, form in inputs.forms.items() if form.group and not form.position}
    if len({form.group for form in leading.values()}) < 2:
        return None
    changed = {name: replace(form, group=BATCH) for name, form in leading.items()}
    return replace(inputs, forms=inputs.forms | changed)
