"""Plans for the samples that kernels forget: zeros, ties, extremes and unusual arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from opgen.model.project import Op
from opgen.runtime.python.values import LISTS
from opgen.spec.analysis.dtypes import possible_dtypes
from opgen.verify.sampling.filling import Spread, ends_of, is_narrow
from opgen.verify.sampling.options import UNUSUAL, is_axis, is_size
from opgen.verify.sampling.plan import Oddity, Plan
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.subject import all_tensors

_OF_ANY_DTYPE = (Oddity.A_ZERO, Oddity.ZERO_ROWS, Oddity.ALL_ZEROS, Oddity.TIES)
_SCALE_IN_FLOAT16 = 2048.0  # at which a square overflows


def unusual_plans(op: Op, small: Sequence[Sample], long: Sample) -> Iterator[Plan]:
    """`long` has enough elements to meet a rare case."""
    dtypes = {tensor.dtype for tensor in all_tensors(small[0].values)}
    if dtypes:
        oddities = [*_OF_ANY_DTYPE, *[Oddity.ENDS] * any(map(is_narrow, dtypes))]
        yield from (replace(one.plan, oddity=odd) for odd in oddities for one in (small[0], long))
        scales = [_SCALE_IN_FLOAT16] * (torch.float16 in dtypes) + _scales_to_saturate(op)
        yield from (replace(long.plan, scale=scale, oddity=Oddity.LARGE) for scale in scales)
    yield from _with_unusual_arguments(op, [long, *small])


def last_of_each_kind(unusual: Iterable[Sample]) -> Iterable[Sample]:
    return {(one.plan.oddity, str(one.plan.given)): one for one in unusual}.values()


def _scales_to_saturate(op: Op) -> list[float]:
    """Those at which inputs reach the ends of an 8-bit result, and then pass them."""
    names = (value.name for value in (*op.schema.fresh_returns, *op.schema.mutated))
    found = {getattr(torch, one) for name in names for one in possible_dtypes(name, op.rules) or ()}
    ends = {ends_of(dtype)[1] for dtype in found if is_narrow(dtype) and dtype.itemsize == 1}
    _, largest, _ = Spread.SIGNED.value
    return [round(end / largest) * factor for end in sorted(ends) for factor in (1, 4)]


def _with_unusual_arguments(op: Op, small: Sequence[Sample]) -> Iterator[Plan]:
    for argument in op.schema.arguments:
        name = argument.name
        is_ruled = name in op.testing.values or is_axis(op, argument) or is_size(op, name)
        if is_ruled or name in op.seeds or argument.base not in UNUSUAL:
            continue
        if not (base := next((one for one in small if one.values[name] not in (None, [])), None)):
            continue
        usual = base.values[name]
        for number in UNUSUAL[argument.base]:
            value = [number] * len(usual) if isinstance(usual, LISTS) else number
            yield replace(base.plan, given={name: value}, oddity=Oddity.ARGUMENT)
