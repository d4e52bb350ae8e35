"""Which indices are right where the values that they rank are equal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from opgen.verify.conformance.rounding import Rounding
from opgen.verify.sampling.subject import is_floating, wide

_PAIRS_OF_NUDGES = 64
_MOST_ELEMENTS = 64  # of an input, for so many more runs
_MOST_WAYS, _LEAST_SHARE = 4, 0.1  # of a tie whose every answer those runs have surely met


def tied_by_values(indices: Tensor, results: Iterable[object]) -> Tensor:
    """Where the values that come with the indices are equal or lost, as in a top-k of zeros."""
    is_tied = torch.zeros_like(indices, dtype=torch.bool)
    for values in results if indices.dim() else ():
        if isinstance(values, Tensor) and is_floating(values) and values.shape == indices.shape:
            is_equal = wide(values).diff() == 0
            is_tied[..., 1:] |= is_equal
            is_tied[..., :-1] |= is_equal
            # One that has underflowed or is NaN may tie with an element that was not chosen.
            is_tied |= ~(wide(values).abs() >= torch.finfo(values.dtype).tiny)
    return is_tied


def unattainable(
    actual: Tensor, seen: Sequence[Tensor], rounding: Rounding, pick: Callable[[object], object]
) -> Tensor:
    """The indices that no way of breaking the ties gives. `seen` has some of those ways."""
    stack = torch.stack([*seen])
    largest = max([int(stack.max()), *(tensor.numel() for tensor in rounding.inputs)])
    is_wrong = (actual < min(int(stack.min()), 0)) | (actual > largest)
    if actual.dim() and actual.shape[-1] > 1 and len(seen) > 1:
        is_ranking = ~_has_repeats(stack).any()
        is_wrong |= (is_ranking & _has_repeats(actual))[..., None] & (actual != seen[0])
    if all(tensor.numel() <= _MOST_ELEMENTS for tensor in rounding.inputs):
        more = [pick(one) for pair in rounding.nudged(_PAIRS_OF_NUDGES) for one in pair]
        same = [one for one in more if isinstance(one, Tensor) and one.shape == actual.shape]
        if len(same) == 2 * _PAIRS_OF_NUDGES:
            stack = torch.stack(same)
            shares = (stack[:, None] == stack).double().mean(0)  # of each run's answer
            ways = (1 / shares).mean(0).round()
            is_settled = (ways > 1) & (ways <= _MOST_WAYS) & (shares.amin(0) >= _LEAST_SHARE)
            is_wrong |= is_settled & (stack != actual).all(0)
    return is_wrong & (actual != seen[0])


def _has_repeats(indices: Tensor) -> Tensor:
    return (indices.sort().values.diff() == 0).any(-1)
