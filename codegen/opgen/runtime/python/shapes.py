"""A result before it exists: its dtype, its shape, and how it lies in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor

from .sizes import holds


@dataclass(frozen=True)
class Dynamic:
    """A length that depends on the data."""

    bound: int | None = None

    def allows(self, size: int) -> bool:
        return self.bound is None or holds(size <= self.bound)

    def new_size(self) -> int:
        """The size that a fake kernel gives."""
        if isinstance(self.bound, int) and self.bound == 0:
            return 0
        size: int = torch.library.get_ctx().new_dynamic_size()  # type: ignore[assignment]
        self.allows(size)  # `max=` refuses a bound that is itself symbolic
        return size


Shape = Sequence[int | Dynamic]


class Arrangement(NamedTuple):
    """How a tensor lies in memory. The default is contiguous."""

    order: Sequence[int] = ()  # of the dims, outermost first
    is_rows: bool = False  # whether only the innermost stride is fixed
    alignment: int = 0  # in bytes, of each innermost run

    def innermost_first(self, rank: int) -> Sequence[int]:
        return (self.order or range(rank))[::-1]

    def strides(self, shape: Sequence[int], dtype: torch.dtype) -> list[int]:
        """The strides of a new tensor, with the least padding that aligns its runs."""
        unit = max(self.alignment // dtype.itemsize, 1)
        strides, extent = [0] * len(shape), 1
        for place, dim in enumerate(self.innermost_first(len(shape))):
            strides[dim] = extent
            size = cast(int, torch.sym_max(shape[dim], 1))
            extent *= size if place else (size + unit - 1) // unit * unit
        return strides


CONTIGUOUS = Arrangement()


class Layout(NamedTuple):
    """A planned result, for the parts of the runtime that don't run the kernel."""

    dtype: torch.dtype
    shape: Shape
    arrangement: Arrangement = CONTIGUOUS
    like: Tensor | None = None  # whose strides it takes instead
    start: Tensor | float | None = None  # what it holds when a structured kernel gets it

    def on_meta(self) -> Tensor:
        if self.like is not None:
            return torch.empty_like(self.like, dtype=self.dtype, device="meta")
        return empty(self.shape, self.dtype, torch.device("meta"), self.arrangement)


def empty(
    shape: Shape, dtype: torch.dtype, device: torch.device, arrangement: Arrangement = CONTIGUOUS
) -> Tensor:
    sizes = [size.new_size() if isinstance(size, Dynamic) else size for size in shape]
    if arrangement == CONTIGUOUS:
        return torch.empty(sizes, dtype=dtype, device=device)
    return torch.empty_strided(sizes, arrangement.strides(sizes, dtype), dtype=dtype, device=device)
