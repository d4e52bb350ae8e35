"""Checks what NaN or an infinity in an input does, against the reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from opgen.runtime.python.values import by_label, name_of, replaced
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Oracle, Rounding
from opgen.verify.conformance.rows import data_tensors
from opgen.verify.conformance.search import as_refusal, check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied, is_floating, wide
from opgen.verify.sampling.trial import Trial

_ALL = slice(None)
_PROBES = (100.0, -100.0)  # one of which changes any result that depends on an element


@dataclass(frozen=True)
class _Place:
    """Some elements of an input."""

    label: str
    index: tuple[int | slice, ...]

    def tensor_in(self, values: Values) -> Tensor:
        return by_label(values, [name_of(self.label)])[self.label]

    def holding(self, number: float, values: Values) -> Values:
        tensor = copied(self.tensor_in(values))
        tensor[self.index] = number
        return replaced(values, {self.label: tensor})

    def __str__(self) -> str:
        parts = ", ".join(":" if part == _ALL else str(part) for part in self.index)
        return f"{self.label}[{parts}]" if parts else self.label


def nonfinite(subject: Subject, samples: Samples) -> None:
    op = subject.op
    if not subject.reference or op.runs_on_reference(samples.device.type) or op.draws_numbers:
        raise NotApplicable

    def check(values: Values) -> None:
        try:
            _compare(subject, values, None, 0)
        except Mismatch:  # which is for `reference` to report
            raise NotApplicable from None
        has_compared = False
        for label, tensor in data_tensors(op, values).items():
            is_bounded = name_of(label) in op.testing.values
            for place, number in _poisons(label, tensor, is_bounded) if tensor.numel() else ():
                with suppress(NotApplicable):
                    _compare(subject, values, place, number)
                    has_compared = True
        if not has_compared:
            raise NotApplicable

    check_each(samples, chain(samples.small[:4], samples.at_edges((33,))), check)


def _middle(tensor: Tensor) -> tuple[int, ...]:
    return tuple(size // 2 for size in tensor.shape)


def _poisons(label: str, tensor: Tensor, is_bounded: bool) -> Iterator[tuple[_Place, float]]:
    middle = _middle(tensor)
    yield _Place(label, middle), math.nan
    for dim, size in enumerate(tensor.shape):  # the first and last slots are often unused ones
        yield from ((_Place(label, (*[_ALL] * dim, end)), math.nan) for end in {0, size - 1})
    if not is_bounded and not tensor.is_complex() and tensor.itemsize > 1:
        yield from ((_Place(label, middle), number) for number in (math.inf, -math.inf))
        yield _Place(label, middle[:-1]), -math.inf  # a row that is masked out whole


def _results(subject: Subject, function: Callable[..., Any] | None, values: Values) -> Values:
    return subject.compared(subject.run(changed(values, copied), function))


def _compare(subject: Subject, clean: Values, place: _Place | None, number: float) -> None:
    """An op may refuse such an input, and so may its reference."""
    values = place.holding(number, clean) if place else clean
    oracle = partial(_results, subject, subject.reference)
    subject.log.stage(Trial(values))
    with as_refusal(NotApplicable):
        rounding = Rounding(subject, oracle, values)
        if math.isinf(number) and any(wide(t).isnan().any() for t in rounding.expected.values()):
            raise NotApplicable  # such as inf - inf, which equal formulas meet at different points
        actual = _results(subject, None, values)
        if place:
            actual |= dict(_excused(oracle, clean, place, number, actual, rounding.expected))
    assert_agrees(actual, rounding, f"with {number} in {place}, against {subject.op.reference}")


def _excused(
    oracle: Oracle, clean: Values, place: _Place, number: float, actual: Values, expected: Values
) -> Iterator[tuple[str, Tensor]]:
    """Results with the reference's values wherever another is as right."""
    is_tie = place.tensor_in(clean)[place.index].numel() > 1
    for label, wanted in expected.items():
        if not is_floating(wanted):
            # An index may be any of several NaN, and a NaN has no defined conversion to an integer.
            if wanted.dtype is not torch.bool and (is_tie or wanted.itemsize <= 2):
                yield label, wanted
        elif actual[label].shape != wanted.shape:
            continue
        elif math.isinf(number):
            is_lost = wide(wanted).isinf() & wide(actual[label]).isnan()
            # inf is an overflow, whatever comes of it. -inf may be a mask.
            if is_lost.any() and (number > 0 or _is_a_factor(oracle, clean, place, label)):
                yield label, wide(wanted).where(is_lost, wide(actual[label])).to(wanted.dtype)
        else:
            is_spared = wide(wanted).isnan() & ~wide(actual[label]).isnan()
            if is_spared.any():  # the reference may only have multiplied an unused element by zero
                inputs = (clean, *(place.holding(probe, clean) for probe in _PROBES))
                usual, first, second = (wide(oracle(values)[label]) for values in inputs)
                is_spared &= (usual == first) & (usual == second)
                yield label, wide(actual[label]).masked_fill(is_spared, math.nan).to(wanted.dtype)


def _is_a_factor(oracle: Oracle, clean: Values, place: _Place, label: str) -> bool:
    """Whether an infinity just passes through, with its sign, as in a product.

    The same sum in another order may then meet inf - inf.
    """
    one = _Place(place.label, _middle(place.tensor_in(clean)))
    up, down = (wide(oracle(one.holding(n, clean))[label]) for n in (math.inf, -math.inf))
    return bool((up == -down)[up.isinf() | down.isinf()].all())
