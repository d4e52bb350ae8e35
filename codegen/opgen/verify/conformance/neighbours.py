"""Other valid calls that are like a given one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from opgen.model.project import Op
from opgen.runtime.python.values import map_tensors, replaced
from opgen.verify.conformance.autodiff import floating
from opgen.verify.sampling.subject import (
    Subject,
    Values,
    all_tensors,
    changed,
    copied,
    is_floating,
    wide,
)

_MOST_GROWN = 1 << 20  # elements


def _free(op: Op, values: Values) -> list[str]:
    """The arguments whose values nothing in the YAML confines."""
    return [name for name in values if not op.samples and name not in op.testing.values]


def _arranged(op: Op) -> list[str]:
    """The integer tensors whose elements can't be moved or repeated."""
    return [name for name, span in op.testing.ranges if span.arrangement]


def _scaled(values: Values, op: Op, factor: Callable[[Tensor], Tensor | float]) -> Values:
    def scale(tensor: Tensor) -> Tensor:
        return (wide(tensor) * factor(tensor)).to(tensor.dtype) if is_floating(tensor) else tensor

    scaled = {name: map_tensors(scale, values[name]) for name in _free(op, values)}
    return changed(values | scaled, copied)


def mirrored(values: Values, op: Op) -> Values:
    return _scaled(values, op, lambda _: -1)


def varied(values: Values, op: Op) -> Values:
    rng = torch.Generator().manual_seed(0)

    def factors(tensor: Tensor) -> Tensor:
        draws = torch.rand(2, *tensor.shape, generator=rng).to(tensor.device)
        return (0.5 + draws[0]).copysign(draws[1] - 0.4)

    return _scaled(values, op, factors)


def other_values(op: Op, values: Values) -> Values:
    """Arguments of the same shapes."""
    if op.samples:
        return replaced(values, {n: t / 2 for n, t in floating(values, op.autograd.inputs).items()})
    rolled = changed(values, lambda t: torch.cat([t.flatten()[-1:], t.flatten()[:-1]]).view_as(t))
    # Rolled alone, they would have the same mean and maximum, and hide a kernel that pools those.
    return _scaled(rolled, op, lambda _: 15 / 16) | {name: values[name] for name in _arranged(op)}


def growth(subject: Subject, values: Values) -> Callable[[Values], Values] | None:
    """A way to repeat the dims of size 1 or 2, if there are any and the rules allow it."""
    if _arranged(subject.op) or not _free(subject.op, values):
        return None
    for repeats in ({1: 3, 2: 2}, {1: 3}):
        sizes = [(math.prod(_counts(repeats, t)), t.numel()) for t in all_tensors(values)]
        grow = partial(changed, change=partial(_repeated, repeats))
        is_small = all(by * elements <= _MOST_GROWN for by, elements in sizes)
        if is_small and any(by > 1 for by, _ in sizes) and subject.keeps_rules(grow(values)):
            return grow
    return None


def _counts(repeats: dict[int, int], tensor: Tensor) -> list[int]:
    return [repeats.get(size, 1) for size in tensor.shape]


def _repeated(repeats: dict[int, int], tensor: Tensor) -> Tensor:
    return tensor.repeat(_counts(repeats, tensor))
