"""Which samples there are of an op: small ones that vary every choice, and ones of chosen sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from opgen.model.project import Op
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.drawn import DrawnSamples
from opgen.verify.sampling.given import GivenSamples
from opgen.verify.sampling.options import integers_near, is_size
from opgen.verify.sampling.plan import EDGES, FEW_EDGES, Coverage, Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject, first_line, is_floating

SMALL_COUNT = 16
MOST_ELEMENTS = 1 << 21
_SCALES = (8.0, 128.0)  # past the knees of activations, and past the range of exp
_SIZES_TOGETHER = (130, 67, 35, 18)
_MOST_COMBINATIONS = 32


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


class Samples:
    """An op's samples on one device and in one dtype. The seed decides them, so failures repeat."""

    def __init__(self, subject: Subject, device: str, dtype: str, seed: int) -> None:
        self.subject, self.op = subject, subject.op
        self.device = torch.device(device)
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.seed = seed
        self.notes: dict[str, str] = {}  # on what was left out, by its cause
        self._at_edge: dict[tuple[str, int], Sample | None] = {}

    @cached_property
    def source(self) -> DrawnSamples | GivenSamples:
        if self.op.samples:
            return GivenSamples(self.subject, self.device, self.dtype)
        dtypes = _dtypes_by_variable(self.op, str(self.dtype).removeprefix("torch."))
        return DrawnSamples(self.subject, self.device, dtypes)

    def _plan(self, index: int) -> Plan:
        return Plan(self.seed * SMALL_COUNT + index)

    @cached_property
    def small(self) -> list[Sample]:
        """The small samples, starting with the plain call."""
        if isinstance(self.source, GivenSamples):
            given = self.source.make(replace(self._plan(0), sizes=self.source.sizes))
            if not (filled := [sample for sample in given if not sample.is_empty]):
                fits = f" and fits {self.subject.kernel}" if self.subject.kernel else ""
                raise AssertionError(f"{self.op.samples} yields nothing that isn't empty{fits}")
            return filled
        coverage = Coverage()
        found: list[Sample] = []
        for index in range(SMALL_COUNT):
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
        functions = [self.subject.wrapper, *filter(None, [self.subject.reference])]
        try:
            self.subject.announce(sample)
            if sample.guesses:
                for function in functions:
                    self.subject.run(sample.values, function)
        except Exception as error:
            # A result that breaks its rule is no refusal.
            return "" if "the kernel returned" in str(error) else first_line(error)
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
        if filled is None and plan.scale == 1 and min(draw.plan.sizes.values(), default=0) > 1:
            sizes_shown = ", ".join(f"{name}={size}" for name, size in draw.plan.sizes.items())
            self.notes.setdefault("", f"at {sizes_shown} and maybe more, {self.source.obstacle}")
        return filled

    def resized(
        self, sample: Sample, sizes: dict[str, int], most: float = MOST_ELEMENTS
    ) -> Sample | None:
        resized = self.remade(sample, sample.plan.with_sizes(sizes), most)
        if resized and sizes.keys() & resized.guesses and self._refusal(resized):
            return None
        if resized and any(size < sample.plan.sizes.get(name, 0) for name, size in sizes.items()):
            return self._with_better_guesses(resized, [])  # such as a count that no longer fits
        return resized

    def _sized(self, turn: int, sizes: dict[str, int], most: float) -> Sample | None:
        """The small samples take turns, so that each size meets other choices."""
        bases = (self.small[turn % len(self.small)], self.small[0])
        return next(filter(None, (self.resized(base, sizes, most) for base in bases)), None)

    @property
    def size_arguments(self) -> list[str]:
        """Integers that a rule has as a dim."""
        arguments = () if self.op.samples else self.op.schema.arguments
        free = (a.name for a in arguments if a.name not in self.op.testing.values)
        return [name for name in free if name in self.op.size_names and is_size(self.op, name)]

    def at_edges(self, edges: Sequence[int]) -> Iterator[Sample]:
        """Yield samples with each dim in turn at each of `edges`, from the smallest size up."""
        names = list(dict.fromkeys([*self.small[0].plan.sizes, *self.size_arguments]))
        wanted = {(size, name) for name in names for size in edges}
        if edges is EDGES:
            wanted |= {(n, name) for name in names for n in integers_near(self.op, name) if n > 0}
        met = set()
        for size, name in sorted(wanted):
            if (name, size) not in self._at_edge:
                turn = EDGES.index(size) + names.index(name) if size in EDGES else 0
                self._at_edge[name, size] = self._sized(turn, {name: size}, MOST_ELEMENTS)
            sample = self._at_edge[name, size]
            if sample and (name, sample.plan.sizes[name]) not in met:
                met.add((name, sample.plan.sizes[name]))
                yield sample

    @cached_property
    def together(self) -> list[Sample]:
        """Samples in which several dims are larger than a tile at once."""
        plain = self.small[0]
        found = []
        for names in (list(plain.plan.sizes), list(plain.plan.sizes)[::-1]):
            sizes = plain.plan.sizes | dict(zip(names, _SIZES_TOGETHER, strict=False))
            while math.prod(sizes.values()) > MOST_ELEMENTS:
                sizes[max(sizes, key=sizes.__getitem__)] //= 2
            found.append(self.remade(plain, replace(plain.plan, sizes=sizes)))
        return list(filter(None, found)) if len(plain.plan.sizes) > 1 else []

    @cached_property
    def scaled(self) -> list[Sample]:
        if self.op.samples:
            return []
        plans = ((s, replace(s.plan, scale=scale)) for scale in _SCALES for s in self.small[:3])
        return list(filter(None, (self.remade(sample, plan) for sample, plan in plans)))

    def requested(self) -> Iterator[Sample]:
        """Yield a sample for each combination of `test.sizes`."""
        listed = self.op.testing.sizes
        combinations = list(itertools.product(*listed.values())) if listed else []
        if len(combinations) > _MOST_COMBINATIONS:
            turns = range(max(map(len, listed.values())))
            combinations = [tuple(n[turn % len(n)] for n in listed.values()) for turn in turns]
        for combination in combinations:
            sizes = dict(zip(listed, combination, strict=True))
            sample = self._sized(0, sizes, math.inf)
            if sample and sizes.items() <= sample.plan.sizes.items():
                yield sample
            else:
                reason = self.why_not(sizes)
                self.notes[reason] = f"some of `test.sizes` were left out: {reason}"

    def why_not(self, sizes: dict[str, int]) -> str:
        """Why there is no sample of these sizes."""
        if isinstance(self.source, GivenSamples) and (lacking := sizes.keys() - self.source.sizes):
            names = " or ".join(sorted(lacking))
            return f"{self.op.samples} has no keyword-only parameter {names}, with a default"
        return "no valid input has " + ", ".join(f"{name}={n}" for name, n in sizes.items())

    def thorough(self) -> Iterator[Sample]:
        yield from self.small
        yield from self.at_edges(EDGES)
        yield from self.together
        yield from self.scaled
        yield from self.requested()

    def brief(self) -> Iterator[Sample]:
        """Yield fewer samples than `thorough`, for a check that makes many calls on each."""
        yield from self.small
        yield from self.at_edges(FEW_EDGES)
        yield from self.requested()

    def empty(self) -> list[Sample]:
        if isinstance(self.source, GivenSamples):
            return [one for one in self.source.make(self._plan(0)) if one.is_empty]
        plain = self.small[0]
        dims = [name for name in plain.plan.sizes if "#" not in name]
        drawn = (self.remade(plain, plain.plan.with_sizes({name: 0})) for name in dims)
        return [sample for sample in drawn if sample and sample.is_empty]
