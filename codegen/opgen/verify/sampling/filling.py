"""The values in a drawn tensor."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

import torch

from opgen.model.testing import Between, Domain, Range


class Spread(Enum):
    """The range that floats are drawn from. The later ones suit ops such as log and acosh."""

    SIGNED = (0.1, 0.9, True)
    POSITIVE = (0.1, 0.9, False)
    PAST_ONE = (1.1, 1.9, False)


def _apart(shape: Sequence[int], low: float, high: float, rng: torch.Generator) -> torch.Tensor:
    """One value in each of equal steps, so that none ties with another."""
    count = torch.Size(shape).numel()
    jitter = 0.25 + torch.rand(count, generator=rng, dtype=torch.float64) / 2
    fractions = (torch.randperm(count, generator=rng) + jitter) / max(count, 1)
    return (low + (high - low) * fractions).view(shape)


def _signs(shape: Sequence[int], rng: torch.Generator) -> torch.Tensor:
    return 2 * torch.randint(2, tuple(shape), generator=rng) - 1


def floats(like: torch.Tensor, spread: Spread, scale: float, rng: torch.Generator) -> torch.Tensor:
    """Draw floats that stay away from zero, where many ops have a kink."""
    low, high, is_signed = spread.value
    shape = (*like.shape, 2 if like.is_complex() else 1)
    parts = _apart(shape, low * scale, high * scale, rng) * (_signs(shape, rng) if is_signed else 1)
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


def within(
    like: torch.Tensor, domain: Domain, numbers: list[float], rng: torch.Generator
) -> torch.Tensor:
    """`numbers` are the domain's expressions, evaluated."""
    if isinstance(domain, Between):
        return _apart(like.shape, numbers[0], numbers[1], rng).to(like.dtype)
    if not isinstance(domain, Range):
        picks = torch.randint(len(numbers), like.shape, generator=rng)
        wide = torch.float64 if any(isinstance(n, float) for n in numbers) else torch.int64
        return torch.tensor(numbers, dtype=wide)[picks].to(like.dtype)
    start, stop = map(int, numbers)
    if not like.numel():
        return torch.empty_like(like, device="cpu")
    if domain.arrangement == "distinct":
        places = torch.randperm(stop - start, generator=rng)[: like.numel()]
        return (start + places).view(like.shape).to(like.dtype)
    values = torch.randint(start, stop, [like.numel()], generator=rng)
    ends = torch.randperm(len(values), generator=rng)[:2]  # where an off-by-one shows
    values[ends] = torch.tensor([stop - 1, start])[: len(ends)]
    values = values.view(like.shape)
    if domain.arrangement:
        values = values.sort().values
    if domain.arrangement == "offsets" and like.dim():
        values[..., 0], values[..., -1] = start, stop - 1
    return values.to(like.dtype)


def has_room(like: torch.Tensor, domain: Range, numbers: list[int]) -> bool:
    """Whether a tensor of this shape can take its values from the range."""
    count = len(range(*numbers))
    if domain.arrangement == "offsets" and like.shape[-1:] == (1,):
        return count == 1
    return count >= (like.numel() if domain.arrangement == "distinct" else min(like.numel(), 1))
