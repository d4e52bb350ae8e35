"""The groups of samples that checks use: edge sizes, round sizes, unusual values and so on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from opgen.verify.sampling.given import GivenSamples
from opgen.verify.sampling.options import integers_near
from opgen.verify.sampling.plan import EDGES, FEW_EDGES
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.sampler import MOST_ELEMENTS, Sampler
from opgen.verify.sampling.unusual import last_of_each_kind, unusual_plans

_SCALES = (8.0, 128.0)  # past the knees of activations, and past the range of exp
_SIZES_TOGETHER = (130, 67, 35, 18)
_ROUND_PAIRS = ((64, 64), (128, 128), (32, 64), (128, 16))  # where a tuned branch may start
_MOST_ROUND_PAIRS, _MOST_ROUND_ELEMENTS = 21, 1 << 18
_MOST_COMBINATIONS = 32


class Samples(Sampler):
    @cached_property
    def _at_edge(self) -> dict[tuple[str, int], Sample | None]:
        return {}

    def _is_within_caps(self, sample: Sample) -> bool:
        least = self.small[0].plan.sizes
        sizes = sample.plan.sizes.items()
        return all(size <= max(self.cap(name), least.get(name, 0)) for name, size in sizes)

    def _sized(self, turn: int, sizes: dict[str, int], most: float) -> Sample | None:
        """The small samples take turns, so that each size meets other choices."""
        bases = (self.small[turn % len(self.small)], self.small[0])
        return next(filter(None, (self.resized(base, sizes, most) for base in bases)), None)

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
            is_new = sample and (name, sample.plan.sizes[name]) not in met
            if sample and is_new and self._is_within_caps(sample):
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
        pairs = list(itertools.combinations(reversed(names), 2))[
            : 1 if self.is_quick else _MOST_ROUND_PAIRS
        ]
        others = dict.fromkeys(names, 2)
        wanted = [dict.fromkeys(names, size) for size in (16, 64, 128) if len(names) > 2]
        for turn, pair in enumerate(pairs):
            for sizes in _ROUND_PAIRS[: 1 if turn else None]:
                wanted.append(others | dict(zip(pair, sizes, strict=True)))
                wanted.append(others | dict(zip(pair, sizes[::-1], strict=True)))
        floors = (
            {n: 1 << size.bit_length() - 1 for n, size in self.capped(one).items()}
            for one in wanted
        )
        return self._with_several(floors, _MOST_ROUND_ELEMENTS)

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
        yield from last_of_each_kind(self.unusual)

    def empty(self) -> list[Sample]:
        if isinstance(self.source, GivenSamples):
            return [one for one in self.source.make(self._plan(0)) if one.is_empty]
        plain = self.small[0]
        dims = [name for name in plain.plan.sizes if "#" not in name]
        drawn = (self.remade(plain, plain.plan.with_sizes({name: 0})) for name in dims)
        return [sample for sample in drawn if sample and sample.is_empty]
