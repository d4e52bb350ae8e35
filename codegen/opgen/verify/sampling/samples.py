"""Which samples there are of an op: small ones that vary every choice, and ones of chosen sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from opgen.model.project import Op
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.drawn import DrawnSamples
from opgen.verify.sampling.given import GivenSamples
from opgen.verify.sampling.options import cap_on, integers_near, is_size
from opgen.verify.sampling.plan import EDGES, FEW_EDGES, Coverage, Oddity, Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import Subject, Values, first_line, is_floating
from opgen.verify.sampling.unusual import unusual_plans

SMALL_COUNT = 16
MOST_ELEMENTS = 1 << 21
_SCALES = (8.0, 128.0)  # past the knees of activations, and past the range of exp
_SIZES_TOGETHER = (130, 67, 35, 18)
_ROUND_PAIRS = ((64, 64), (128, 128), (32, 64), (128, 16))  # where a tuned branch may start
_MOST_ROUND_PAIRS, _MOST_ROUND_ELEMENTS = 6, 1 << 18
_MOST_COMBINATIONS = 32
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


class Samples:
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
        self._at_edge: dict[tuple[str, int], Sample | None] = {}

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

    def _is_within_caps(self, sample: Sample) -> bool:
        least = self.small[0].plan.sizes
        sizes = sample.plan.sizes.items()
        return all(size <= max(self.cap(name), least.get(name, 0)) for name, size in sizes)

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
        wanted = {(int(min(size, self.cap(name))), name) for size, name in wanted}
        met = set()
        for size, name in sorted(wanted):
            if (name, size) not in self._at_edge:
                turn = EDGES.index(size) + names.index(name) if size in EDGES else 0
                self._at_edge[name, size] = self._sized(turn, {name: size}, MOST_ELEMENTS)
            sample = self._at_edge[name, size]
            if (
                sample
                and self._is_within_caps(sample)
                and (name, sample.plan.sizes[name]) not in met
            ):
                met.add((name, sample.plan.sizes[name]))
                yield sample

    @cached_property
    def together(self) -> list[Sample]:
        """Samples in which several dims are larger than a tile at once."""
        names = list(self.small[0].plan.sizes)
        orders = (names, names[::-1]) if len(names) > 1 else ()
        odd = (dict(zip(order, _SIZES_TOGETHER, strict=False)) for order in orders)
        return self._with_several(odd, MOST_ELEMENTS)

    @cached_property
    def round(self) -> list[Sample]:
        """Samples in which several dims are powers of two at once, as a model's are."""
        names = list(self.small[0].plan.sizes)
        # The last dims of a tensor are those that a kernel is tuned for.
        pairs = list(itertools.combinations(reversed(names), 2))[:_MOST_ROUND_PAIRS]
        others = dict.fromkeys(names, 2)
        wanted = [dict.fromkeys(names, size) for size in (16, 64, 128) if len(names) > 2]
        for turn, pair in enumerate(pairs):
            for sizes in _ROUND_PAIRS[: 1 if turn or self.is_quick else None]:
                wanted.append(others | dict(zip(pair, sizes, strict=True)))
                wanted.append(others | dict(zip(pair, sizes[::-1], strict=True)))
        return self._with_several(wanted, _MOST_ROUND_ELEMENTS)

    def _with_several(self, wanted: Iterable[dict[str, int]], most: int) -> list[Sample]:
        """No size is pinned, so that a condition may mend any."""
        plain, found = self.small[0], {}
        for some in wanted:
            sizes = plain.plan.sizes | self.capped(some)
            while math.prod(sizes.values()) > most:
                sizes[max(sizes, key=sizes.__getitem__)] //= 2
            if (key := str(sizes)) not in found:
                found[key] = self.remade(plain, replace(plain.plan, sizes=sizes))
        return [one for one in found.values() if one and self._is_within_caps(one)]

    @cached_property
    def unusual(self) -> list[Sample]:
        if self.op.samples:
            return []
        plain = self.small[0]
        last = list(plain.plan.sizes)[-1:]
        long = self._sized(1, self.capped(dict.fromkeys(last, 33)), MOST_ELEMENTS)
        plans = unusual_plans(self.op, self.small, long or plain)
        return list(filter(None, (self.remade(plain, plan) for plan in plans)))

    @cached_property
    def scaled(self) -> list[Sample]:
        if self.op.samples:
            return []
        bases = self.small[: 1 if self.is_quick else 3]
        plans = ((s, replace(s.plan, scale=scale)) for scale in _SCALES for s in bases)
        return list(filter(None, (self.remade(sample, plan) for sample, plan in plans)))

    def requested(self) -> Iterator[Sample]:
        """Yield a sample for each combination of `test.sizes`."""
        listed = {} if self.is_quick else self.op.testing.sizes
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

    def large(self) -> Iterator[Sample]:
        yield from self.at_edges(FEW_EDGES if self.is_quick else EDGES)
        yield from self.together
        yield from self.round
        yield from self.requested()

    def thorough(self) -> Iterator[Sample]:
        yield from self.small
        yield from self.large()
        yield from self.scaled
        yield from self.unusual

    def brief(self) -> Iterator[Sample]:
        """Yield fewer samples than `thorough`, for a check that makes many calls on each."""
        yield from self.small
        yield from self.at_edges(FEW_EDGES)
        yield from self.round[:3]
        yield from self.requested()
        yield from {(one.plan.oddity, str(one.plan.given)): one for one in self.unusual}.values()

    def empty(self) -> list[Sample]:
        if isinstance(self.source, GivenSamples):
            return [one for one in self.source.make(self._plan(0)) if one.is_empty]
        plain = self.small[0]
        dims = [name for name in plain.plan.sizes if "#" not in name]
        drawn = (self.remade(plain, plain.plan.with_sizes({name: 0})) for name in dims)
        return [sample for sample in drawn if sample and sample.is_empty]
