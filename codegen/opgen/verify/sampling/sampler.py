"""Makes an op's small samples, which vary every choice, and makes them again by other plans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch

from opgen.model.project import Op
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.drawn import DrawnSamples
from opgen.verify.sampling.given import GivenSamples
from opgen.verify.sampling.options import cap_on, is_size
from opgen.verify.sampling.plan import Coverage, Oddity, Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject, Values, first_line, is_floating

SMALL_COUNT = 16
MOST_ELEMENTS = 1 << 21
_QUICK_COUNT, _QUICK_CAP = 4, 33


def listed_dtypes(op: Op) -> list[str]:
    """One name for each round of checks. Where the YAML lists none, float32 stands for all."""
    longest = max(op.rules.dtypes.values() or [("float32",)], key=len)
    return list(longest)


def _dtypes_by_variable(op: Op, dtype: str) -> dict[str, torch.dtype]:
    rounds, named = listed_dtypes(op), getattr(torch, dtype)
    turn = rounds.index(dtype) if dtype in rounds else 0
    dtypes = {"": named if is_floating(torch.empty(0, dtype=named)) else torch.float32}
    for name, allowed in op.rules.dtypes.items():
        dtypes[name] = getattr(torch, dtype if dtype in allowed else allowed[turn % len(allowed)])
    return dtypes


class Sampler:
    """An op's samples on one device and in one dtype. The seed decides them, so failures repeat."""

    def __init__(
        self,
        subject: Subject,
        device: str,
        dtype: str,
        seed: int,
        is_quick: bool = False,
        given: Values | None = None,
        memory: float | None = None,
    ) -> None:
        self.subject, self.op = subject, subject.op
        self.device = torch.device(device)
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.seed, self.is_quick, self.given = seed, is_quick, given or {}
        self.memory = memory  # the GB that one call may fill, if the user has said
        self.notes: dict[str, str] = {}  # on what was left out, by its cause

    @cached_property
    def source(self) -> DrawnSamples | GivenSamples:
        if self.op.samples:
            return GivenSamples(self.subject, self.device, self.dtype)
        dtypes = _dtypes_by_variable(self.op, str(self.dtype).removeprefix("torch."))
        return DrawnSamples(self.subject, self.device, dtypes)

    def _plan(self, index: int) -> Plan:
        return Plan(self.seed * SMALL_COUNT + index, given=self.given)

    def cap(self, size: str) -> float:
        """The largest that a dim is drawn, unless a condition needs it larger."""
        return min(cap_on(self.op, size), _QUICK_CAP if self.is_quick else math.inf)

    def capped(self, sizes: dict[str, int]) -> dict[str, int]:
        return {name: int(min(size, self.cap(name))) for name, size in sizes.items()}

    @cached_property
    def small(self) -> list[Sample]:
        """The small samples, starting with the plain call."""
        if isinstance(self.source, GivenSamples):
            sizes = {n: int(min(size, cap_on(self.op, n))) for n, size in self.source.sizes.items()}
            given = self.source.make(replace(self._plan(0), sizes=sizes))
            if not (filled := [sample for sample in given if not sample.is_empty]):
                fits = f" and fits {self.subject.kernel}" if self.subject.kernel else ""
                raise Mismatch(f"{self.op.samples} yields nothing that isn't empty{fits}")
            return filled
        coverage = Coverage()
        found: list[Sample] = []
        for index in range(_QUICK_COUNT if self.is_quick else SMALL_COUNT):
            draw = self.source.draw(self._plan(index), coverage if index else None)
            if draw is None and found:  # the conditions are narrow, so start from what met them
                draw = self.source.draw(replace(found[0].plan, seed=self._plan(index).seed))
            if draw is None and not index:
                break
            if draw and draw.elements <= 4 * MOST_ELEMENTS:
                coverage.record(draw.plan.choices)
                if sample := self.source.fill_within_domain(draw):
                    found.append(sample)
        if not found:
            raise CannotDraw(self.source.obstacle)
        accepted = [sample for sample in found if not self._refusal(sample)]
        return [self._with_better_guesses(sample, accepted[:1]) for sample in found]

    def _refusal(self, sample: Sample) -> str:
        """The error of the op or its reference, if a guess of ours may be the cause."""
        if not sample.guesses and sample.plan.oddity is Oddity.NONE:
            return ""
        try:
            sample.announce(self.subject.log)
            for function in (None, *filter(None, [self.subject.reference])):
                self.subject.run(sample.values, function)
        except Exception as error:
            breaks_rule = isinstance(error, Mismatch) or "the kernel returned" in str(error)
            return "" if breaks_rule else first_line(error)
        return ""

    def _with_better_guesses(self, sample: Sample, accepted: Sequence[Sample]) -> Sample:
        """An error is put down to a guess only if the same call works with another."""
        if not (refusal := self._refusal(sample)):
            return sample

        def is_guessed(key: str) -> bool:
            return key.partition("#")[0] in sample.guesses

        choices = sample.plan.choices
        sure = {key: value for key, value in choices.items() if not is_guessed(key)}
        ones = {k: 1 if type(v) is int and not k.endswith("?") else v for k, v in choices.items()}
        for other in (*(one.plan.choices for one in accepted), ones, {}):
            guesses = {key: value for key, value in other.items() if is_guessed(key)}
            better = self.remade(sample, replace(sample.plan, choices=sure | guesses))
            if better and not self._refusal(better) and better.plan.choices != choices:
                before, after = sample.values, better.values
                names = ", ".join(name for name in sample.guesses if before[name] != after[name])
                self.notes.setdefault(
                    names,
                    f"some guesses for {names} were refused ({refusal}):"
                    " say what is valid in `require` or `test.values`",
                )
                return better
        return sample

    def remade(self, sample: Sample, plan: Plan, most: float = MOST_ELEMENTS) -> Sample | None:
        """Make `sample` again by another plan. Return None if that is invalid or too large."""
        if isinstance(self.source, GivenSamples):
            sizes = self.source.sizes.keys()
            given = self.source.make(plan, sample.index) if plan.pinned <= sizes else []
            return next((one for one in given if self.subject.accepts(one.values)), None)
        draw = self.source.draw(plan)
        if draw is None or draw.elements > most or not plan.pinned <= draw.plan.sizes.keys():
            return None
        filled = self.source.fill_within_domain(draw)
        if plan.oddity is not Oddity.NONE:
            return self._unless_refused(filled) if filled and not filled.is_empty else None
        if filled is None and plan.scale == 1 and min(draw.plan.sizes.values(), default=0) > 1:
            sizes_shown = ", ".join(f"{name}={size}" for name, size in draw.plan.sizes.items())
            self.notes.setdefault("", f"at {sizes_shown} and maybe more, {self.source.obstacle}")
        return filled

    def _unless_refused(self, sample: Sample) -> Sample | None:
        refusal, plan = self._refusal(sample), sample.plan
        if refusal and self.subject.reference:
            given = ", ".join(f"{name}={value}" for name, value in plan.given.items())
            note = f"it refuses {given or plan.oddity.value}, unlike its reference ({refusal})"
            self.notes.setdefault(" ".join(plan.given) or "oddity", note)
        return None if refusal else sample

    def resized(
        self, sample: Sample, sizes: dict[str, int], most: float = MOST_ELEMENTS
    ) -> Sample | None:
        resized = self.remade(sample, sample.plan.with_sizes(sizes), most)
        if resized and sizes.keys() & resized.guesses and self._refusal(resized):
            return None
        if resized and any(size < sample.plan.sizes.get(name, 0) for name, size in sizes.items()):
            return self._with_better_guesses(resized, [])  # such as a count that no longer fits
        return resized

    @property
    def size_arguments(self) -> list[str]:
        """Integers that a rule has as a dim."""
        arguments = () if self.op.samples else self.op.schema.arguments
        free = (a.name for a in arguments if a.name not in self.op.testing.values)
        return [name for name in free if name in self.op.size_names and is_size(self.op, name)]

    def why_not(self, sizes: dict[str, int]) -> str:
        """Why there is no sample of these sizes."""
        if isinstance(self.source, GivenSamples) and (lacking := sizes.keys() - self.source.sizes):
            names = " or ".join(sorted(lacking))
            return f"{self.op.samples} has no keyword-only parameter {names}, with a default"
        return "no valid input has " + ", ".join(f"{name}={n}" for name, n in sizes.items())
