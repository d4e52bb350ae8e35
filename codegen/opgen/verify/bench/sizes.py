"""The sample that an op is timed on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from opgen.verify.sampling.drawing import CannotDraw
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples

# The most elements in a tensor, and the largest product of all dims, which bounds the arithmetic.
_ON_CPU = (1 << 22, 1 << 27)
_ON_ACCELERATOR = (1 << 26, 1 << 33)
_LONGEST_UNKNOWN = 4096  # of a dim, where the work may grow with its square


def sample_to_time(samples: Samples, requested: Mapping[str, int]) -> Sample:
    """Dims that nothing sets take one power of two: the largest within the limits above."""
    op, plain = samples.op, samples.small[0]
    fixed = {name: max(sizes) for name, sizes in op.testing.sizes.items()}
    fixed |= {name: size for name, size in requested.items() if name in op.size_names}
    # The outer dims of a group stay at 1, so that the group has the size that its name is given.
    groups = tuple(f"{name}#" for name in op.rules.dims)
    outer = {name: 1 for name in plain.plan.sizes if name.startswith(groups)}
    free = [
        name for name in plain.plan.sizes or samples.size_arguments if name not in fixed | outer
    ]
    most_elements, most_work = _ON_CPU if samples.device.type == "cpu" else _ON_ACCELERATOR
    longest = _LONGEST_UNKNOWN if op.samples or op.has_data_dependent_shape else most_elements

    sizes = [2**power for power in range(30, 1, -1) if 2**power <= longest] if free else []
    for size in (n for n in sizes if n ** len(free) * math.prod(fixed.values()) <= most_work):
        plan = plain.plan.with_sizes(outer | dict.fromkeys(free, size) | fixed)
        # The free ones are not pinned, so that a condition may mend one that depends on another.
        sample = samples.remade(plain, replace(plan, pinned=frozenset(fixed)), most_elements)
        if sample and sample.elements <= most_elements and _has(sample, fixed):
            return sample
    sample = samples.resized(plain, outer | fixed, math.inf) if fixed else plain
    if sample is None or not _has(sample, fixed):
        raise CannotDraw(samples.why_not(fixed))
    return sample


def _has(sample: Sample, sizes: Mapping[str, int]) -> bool:
    return sizes.items() <= sample.plan.sizes.items()
