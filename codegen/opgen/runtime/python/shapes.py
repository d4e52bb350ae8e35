"""A result before it exists: its dtype, its shape, and the order of its dims in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Layout(NamedTuple):
    """A planned result, for the parts of the runtime that don't run the kernel."""

    dtype: torch.dtype
    shape: Shape
    order: Sequence[int] = ()  # of its dims in memory, if it is not contiguous
    like: Tensor | None = None  # whose strides it takes instead
    start: Tensor | float | None = None  # what it holds when a structured kernel gets it

    def on_meta(self) -> Tensor:
        if self.like is not None:
            return torch.empty_like(self.like, dtype=self.dtype, device="meta")
        return empty(self.shape, self.dtype, torch.device("meta"), self.order)


def empty(
    shape: Shape, dtype: torch.dtype, device: torch.device, order: Sequence[int] = ()
) -> Tensor:
    sizes = [size.new_size() if isinstance(size, Dynamic) else size for size in shape]
    if not order:
        return torch.empty(sizes, dtype=dtype, device=device)
    return torch.empty_permuted(sizes, list(order), dtype=dtype, device=device)
