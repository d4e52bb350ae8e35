"""Lays arguments out for a kernel, and allocates its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import failure
from ..op import Op
from ..sizes import holds
from ..values import map_tensors, show_tensor, tensors_in


@dataclass(frozen=True)
class Dynamic:
    """A length that depends on the data."""

    bound: int | None = None

    def allows(self, size: int) -> bool:
        return self.bound is None or holds(size <= self.bound)

    def new_size(self) -> int:
        """For a fake kernel."""
        if isinstance(self.bound, int) and self.bound == 0:
            return 0
        size: int = torch.library.get_ctx().new_dynamic_size()  # type: ignore[assignment]
        self.allows(size)  # `max=` refuses a bound that is itself symbolic
        return size


Shape = Sequence[int | Dynamic]


class Layout(NamedTuple):
    """A result before it exists, for the parts of the runtime that don't run the kernel."""

    dtype: torch.dtype
    shape: Shape
    order: Sequence[int] = ()  # of its dims in memory, if it is not contiguous
    like: Tensor | None = None  # whose strides it takes instead
    start: Tensor | float | None = None  # what it holds when a structured kernel gets it

    def on_meta(self) -> Tensor:
        if self.like is not None:
            return torch.empty_like(self.like, dtype=self.dtype, device="meta")
        return empty(self.shape, self.dtype, torch.device("meta"), self.order)


def check_sizes(op: Op, name: str, dtype: torch.dtype, shape: Shape) -> None:
    for size in shape:
        if not isinstance(size, Dynamic) and not holds(size >= 0):
            rule, made = op.scratch.get(name) or op.parameters[name].rule, show_tensor(dtype, shape)
            raise failure(op, f"{name} is {rule}, which these arguments make {made}")


def empty(
    shape: Shape, dtype: torch.dtype, device: torch.device, order: Sequence[int] = ()
) -> Tensor:
    sizes = [size.new_size() if isinstance(size, Dynamic) else size for size in shape]
    if not order:
        return torch.empty(sizes, dtype=dtype, device=device)
    return torch.empty_permuted(sizes, list(order), dtype=dtype, device=device)


def empty_items(
    op: Op, source: str, models: Sequence[Tensor], dtype: torch.dtype | None, device: torch.device
) -> object:
    """`like(source)`, where that is a list."""
    is_contiguous = op.parameters[source].arrives_contiguous
    layout = torch.contiguous_format if is_contiguous else torch.preserve_format
    return map_tensors(
        lambda model: torch.empty_like(model, dtype=dtype, device=device, memory_format=layout),
        models,
    )


def fill(result: object, start: Tensor | float) -> None:
    for tensor in tensors_in(result):
        if isinstance(start, Tensor):
            tensor.copy_(start)
        elif isinstance(start, int) and start == 0:
            tensor.zero_()  # which more dtypes have
        else:
            tensor.fill_(start)


def dense(tensor: Tensor, order: Sequence[int] = ()) -> Tensor:
    """With its dims in memory in that order. It is the same tensor if that is so already."""
    if not order:
        return tensor.contiguous()
    view = tensor.permute(*order)
    return tensor if view.is_contiguous() else view.contiguous().movedim(sorted(order), order)  # type: ignore[call-overload]


def laid_out(value: object, order: Sequence[int] = ()) -> object:
    """`dense`, for an argument that may be None or a list."""
    return map_tensors(lambda tensor: dense(tensor, order), value)


def copy_back(original: object, copy: object) -> None:
    for target, source in zip(tensors_in(original), tensors_in(copy), strict=True):
        if source is not target:
            target.copy_(source)
