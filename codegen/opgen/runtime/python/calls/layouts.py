"""Lays arguments out for a kernel, and allocates its results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import failure
from ..op import Op
from ..private.memory import address_of
from ..shapes import CONTIGUOUS, Arrangement, Dynamic, Shape, empty
from ..sizes import holds, is_known
from ..values import PLAIN_TENSORS, map_tensors, show_tensor, tensors_in


def check_sizes(op: Op, name: str, dtype: torch.dtype, shape: Shape) -> None:
    for size in shape:
        if not isinstance(size, Dynamic) and not holds(size >= 0):
            rule, made = op.scratch.get(name) or op.parameters[name].rule, show_tensor(dtype, shape)
            raise failure(op, f"{name} is {rule}, which these arguments make {made}")


def empty_items(
    op: Op, source: str, models: Sequence[Tensor], dtype: torch.dtype | None, device: torch.device
) -> object:
    """`like(source)`, where that is a list."""
    is_contiguous = op.parameters[source].is_laid_out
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


def is_arranged(tensor: Tensor, arrangement: Arrangement) -> bool:
    order, is_rows, alignment = arrangement
    if not is_rows and not alignment:
        return (tensor.permute(*order) if order else tensor).is_contiguous()
    shape, strides, dims = tensor.shape, tensor.stride(), arrangement.innermost_first(tensor.dim())
    if is_rows and dims and not is_known(strides[dims[0]] == 1):
        return False
    if not alignment or is_known(tensor.numel() == 0):
        return True
    if type(tensor) in PLAIN_TENSORS and address_of(tensor) % alignment:
        return False
    stepped = [dim for dim in dims[is_rows:] if not is_known(shape[dim] == 1)]
    if is_rows:
        return all(is_known(strides[dim] * tensor.itemsize % alignment == 0) for dim in stepped)
    wanted = arrangement.strides(shape, tensor.dtype)
    return all(is_known(strides[dim] == wanted[dim]) for dim in stepped)


def arranged(tensor: Tensor, arrangement: Arrangement = CONTIGUOUS) -> Tensor:
    """The tensor itself, or a copy if it lies in memory in another way."""
    if arrangement == CONTIGUOUS:
        return tensor.contiguous()
    if is_arranged(tensor, arrangement):
        return tensor
    if arrangement.alignment:
        return empty(tensor.shape, tensor.dtype, tensor.device, arrangement).copy_(tensor)
    # With no write, since a composite may run this under vmap.
    order = tuple(arrangement.order or range(tensor.dim()))
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.movedim(tuple(sorted(order)), order)


def laid_out(value: object, arrangement: Arrangement = CONTIGUOUS) -> object:
    """`arranged`, for an argument that may be None or a list."""
    return map_tensors(lambda tensor: arranged(tensor, arrangement), value)


def copy_back(original: object, copy: object) -> None:
    for target, source in zip(tensors_in(original), tensors_in(copy), strict=True):
        if source is not target:
            target.copy_(source)
