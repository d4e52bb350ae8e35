"""The values in a drawn tensor."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import torch

from opgen.model.expr import Expr
from opgen.model.testing import Between, Choices, Domain, Part, Range, expressions_of, parts_of
from opgen.verify.sampling.plan import Oddity, Plan

Evaluate = Callable[[Expr], Any]
_TIED = (0.34, 0.71)  # of the way through a range, and the same in every tensor
_ZEROS = (Oddity.A_ZERO, Oddity.ZERO_ROWS, Oddity.ALL_ZEROS)


class NoRoom(Exception):
    """A range has too few values for a tensor."""


class Spread(Enum):
    """The range that floats are drawn from. The later ones suit ops such as log and acosh."""

    SIGNED = (0.1, 0.9, True)
    POSITIVE = (0.1, 0.9, False)
    PAST_ONE = (1.1, 1.9, False)


def generator_for(name: str, plan: Plan) -> torch.Generator:
    """Each argument has its own, so that one can be filled before the others."""
    return torch.Generator().manual_seed(zlib.crc32(f"{name} {plan.seed}".encode()))


def _spaced(
    shape: Sequence[int], low: float, high: float, plan: Plan, rng: torch.Generator
) -> torch.Tensor:
    """One value in each of equal steps, so that none ties with another unless the plan asks."""
    count = torch.Size(shape).numel()
    jitter = 0.25 + torch.rand(count, generator=rng, dtype=torch.float64) / 2
    fractions = (torch.randperm(count, generator=rng) + jitter) / max(count, 1)
    if plan.oddity is Oddity.TIES:
        fractions = torch.tensor(_TIED, dtype=torch.float64)[(fractions > 0.3).long()]
    return (low + (high - low) * fractions).view(shape)


def _signs(shape: Sequence[int], rng: torch.Generator) -> torch.Tensor:
    return 2 * torch.randint(2, tuple(shape), generator=rng) - 1


def floats(like: torch.Tensor, spread: Spread, plan: Plan, rng: torch.Generator) -> torch.Tensor:
    """Draw floats that stay away from zero, where many ops have a kink."""
    low, high, is_signed = spread.value
    shape, most = (*like.shape, 2 if like.is_complex() else 1), torch.finfo(like.dtype).max
    parts = _spaced(shape, low * plan.scale, high * plan.scale, plan, rng).clamp(max=most)
    parts *= _signs(shape, rng) if is_signed else 1
    return (torch.view_as_complex(parts) if like.is_complex() else parts[..., 0]).to(like.dtype)


def integers(
    like: torch.Tensor, is_data: bool, smallest: int, rng: torch.Generator
) -> torch.Tensor:
    """Draw integers. Unless they are data, they are below every size, so are valid indices."""
    if like.dtype is torch.bool or (like.dtype is torch.uint8 and not is_data):
        return torch.randint(2, like.shape, generator=rng).to(like.dtype)
    if not is_data and like.dtype not in (torch.int8, torch.int16):
        return torch.randint(max(smallest, 1), like.shape, generator=rng).to(like.dtype)
    sizes = torch.randint(1, 12 if is_data else 128, like.shape, generator=rng)
    return (sizes * (_signs(like.shape, rng) if like.dtype.is_signed else 1)).to(like.dtype)


def distinct_integers(like: torch.Tensor, rng: torch.Generator) -> torch.Tensor:
    sizes = (torch.randperm(like.numel(), generator=rng) + 1).view(like.shape)
    return (sizes * (_signs(like.shape, rng) if like.dtype.is_signed else 1)).to(like.dtype)


def is_narrow(dtype: torch.dtype) -> bool:
    """bfloat16 has the range of float32."""
    return dtype.itemsize <= 2 and dtype not in (torch.bool, torch.bfloat16)


def ends_of(dtype: torch.dtype) -> tuple[float, float]:
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return info.min, info.max


def with_oddity(tensor: torch.Tensor, oddity: Oddity, rng: torch.Generator) -> torch.Tensor:
    """Put zeros, or the ends of its dtype, into a tensor that may hold any value."""
    if not tensor.numel() or oddity not in (*_ZEROS, Oddity.ENDS):
        return tensor
    flat = tensor.flatten().clone()
    places = torch.randperm(len(flat), generator=rng)[:2].tolist()
    if oddity is Oddity.A_ZERO:
        flat[places[0]] = 0
    elif oddity is Oddity.ZERO_ROWS:
        flat[: tensor.shape[-1] if tensor.dim() > 1 else (len(flat) + 1) // 2] = 0
    elif oddity is Oddity.ALL_ZEROS:
        flat[:] = 0
    elif is_narrow(tensor.dtype):
        for place, end in zip(places, ends_of(tensor.dtype), strict=False):
            flat[place] = end
    return flat.view(tensor.shape)


def within(
    like: torch.Tensor, domain: Domain, evaluate: Evaluate, plan: Plan, rng: torch.Generator
) -> torch.Tensor:
    first, *others = (_of_part(like, part, evaluate, plan, rng) for part in parts_of(domain))
    if others and plan.oddity is Oddity.ALL_ZEROS:
        return others[-1]  # such as a batch that is all padding
    # Every third element is another part's, and a lone one is the first's.
    turns = torch.randperm(like.numel(), generator=rng).view(like.shape)
    for index, other in enumerate(others):
        first = other.where(turns % (3 * len(others)) == 3 * index + 1, first)
    return first


def _of_part(
    like: torch.Tensor, part: Part, evaluate: Evaluate, plan: Plan, rng: torch.Generator
) -> torch.Tensor:
    numbers = [evaluate(expr) for expr in expressions_of(part)]
    match part:
        case Between():
            low, high = numbers
            tensor = _spaced(like.shape, low, high, plan, rng).to(like.dtype)
            has_zeros = plan.oddity in _ZEROS and low < 0 < high
            return with_oddity(tensor, plan.oddity, rng) if has_zeros else tensor
        case Choices():
            picks = torch.randint(len(numbers), like.shape, generator=rng)
            wide = torch.float64 if any(isinstance(n, float) for n in numbers) else torch.int64
            return torch.tensor(numbers, dtype=wide)[picks].to(like.dtype)
    return _in_range(like.shape, part, range(*numbers), rng).to(like.dtype)


def _in_range(shape: torch.Size, part: Range, span: range, rng: torch.Generator) -> torch.Tensor:
    if not shape.numel():
        return torch.empty(shape, dtype=torch.int64)
    if not span:
        raise NoRoom("an empty range")
    if part.arrangement == "distinct":
        return span.start + _distinct(shape, len(span), part.dim, rng)
    if part.arrangement == "offsets" and shape[-1:] == (1,) and len(span) > 1:
        raise NoRoom("too few values")
    values = torch.randint(span.start, span.stop, [shape.numel()], generator=rng)
    ends = torch.randperm(len(values), generator=rng)[:2]  # where an off-by-one shows
    values[ends] = torch.tensor([span[-1], span[0]])[: len(ends)]
    values = values.view(shape)
    if part.arrangement:
        values = values.sort().values
    if part.arrangement == "offsets" and shape:
        values[..., 0], values[..., -1] = span[0], span[-1]
    return values


def _distinct(shape: torch.Size, count: int, dim: int | None, rng: torch.Generator) -> torch.Tensor:
    """Integers below `count`."""
    if dim is None:
        return _distinct(torch.Size([shape.numel()]), count, 0, rng).view(shape)
    if not -len(shape) <= dim < len(shape):
        raise NoRoom(f"distinct values along dim {dim}, which it lacks")
    if count < shape[dim]:
        raise NoRoom("too few values")
    moved = torch.empty(shape, device="meta").movedim(dim, -1).shape
    rows = [torch.randperm(count, generator=rng)[: moved[-1]] for _ in range(moved[:-1].numel())]
    return torch.stack(rows).view(moved).movedim(-1, dim).contiguous()
