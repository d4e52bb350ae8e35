"""Lays arguments out for a kernel, and allocates its results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import failure
from ..op import Op
from ..shapes import Dynamic, Shape
from ..sizes import holds
from ..values import map_tensors, show_tensor, tensors_in


def check_sizes(op: Op, name: str, dtype: torch.dtype, shape: Shape) -> None:
    for size in shape:
        if not isinstance(size, Dynamic) and not holds(size >= 0):
            rule, made = op.scratch.get(name) or op.parameters[name].rule, show_tensor(dtype, shape)
            raise failure(op, f"{name} is {rule}, which these arguments make {made}")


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
    """The tensor with its dims in memory in that order. It is copied only if they are not."""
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
