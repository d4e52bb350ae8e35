"""The sample that an op is timed on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product

from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Values

# The most elements in a tensor, and the largest product of all dims, which bounds the arithmetic.
_ON_CPU = (1 << 22, 1 << 27)
_ON_ACCELERATOR = (1 << 26, 1 << 33)
_LONGEST_UNKNOWN = 4096  # of a dim, where the work may grow with its square


class Sweep:
    """The combinations of the sizes that were asked for, of those that an op has."""

    def __init__(
        self, samples: Samples, requested: Mapping[str, Sequence[int]], given: Values
    ) -> None:
        self.samples, self.given = samples, given
        own = {name: sizes for name, sizes in requested.items() if name in samples.op.size_names}
        self.points = [dict(zip(own, sizes, strict=True)) for sizes in product(*own.values())]
        self._largest = {name: max(sizes) for name, sizes in own.items()}

    @cached_property
    def _model(self) -> Sample:
        return _sample_to_time(self.samples, self._largest, self.given)

    def sample_at(self, point: dict[str, int]) -> Sample:
        """The other dims stay as in the largest call, as far as the conditions let them."""
        if point == self._largest:
            return self._model
        with suppress(CannotDraw):
            sample = self.samples.resized(self._model, point, math.inf)
            if sample and _has(sample, point):
                return sample
        return _sample_to_time(self.samples, point, self.given)


def _sample_to_time(samples: Samples, requested: Mapping[str, int], given: Values) -> Sample:
    """Dims that nothing sets take one power of two: the largest within the limits above."""
    op, small = samples.op, samples.small[0]
    plain = replace(small, plan=replace(small.plan, given=given))
    fixed = {name: max(sizes) for name, sizes in op.testing.sizes.items() if name not in given}
    fixed |= requested
    # The outer dims of a group stay at 1, so that the group has the size that its name is given.
    groups = tuple(f"{name}#" for name in op.rules.dims)
    outer = {name: 1 for name in plain.plan.sizes if name.startswith(groups)}
    free = [
        name
        for name in plain.plan.sizes or samples.size_arguments
        if name not in fixed | outer | given
    ]
    most_elements, most_work = _ON_CPU if samples.device.type == "cpu" else _ON_ACCELERATOR
    longest = _LONGEST_UNKNOWN if op.samples or op.has_data_dependent_shape else most_elements

    sizes = [2**power for power in range(30, 1, -1) if 2**power <= longest] if free else []
    for chosen in (samples.capped(dict.fromkeys(free, size)) | fixed for size in sizes):
        if math.prod(chosen.values()) > most_work:
            continue
        plan = plain.plan.with_sizes(outer | chosen)
        # The free ones are not pinned, so that a condition may mend one that depends on another.
        sample = samples.remade(plain, replace(plan, pinned=frozenset(fixed)), most_elements)
        if sample and sample.elements <= most_elements and _has(sample, fixed):
            return sample
    sample = samples.resized(plain, outer | fixed, math.inf) if fixed or given else plain
    if sample is None or not _has(sample, fixed):
        raise CannotDraw(samples.why_not(fixed))
    return sample


def _has(sample: Sample, sizes: Mapping[str, int]) -> bool:
    return sizes.items() <= sample.plan.sizes.items()
