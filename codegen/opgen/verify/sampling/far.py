"""Tensors whose elements lie billions apart. A saved failure carries a copy of this function."""

import mmap
import sys

import torch


def far_apart(rows: torch.Tensor, dim: int, size: int, stride: int = 0) -> torch.Tensor:
    """Zeros, with `rows` last of `size` along `dim`. On the CPU, the zeros take no memory."""
    shape = [size if index == dim else length for index, length in enumerate(rows.shape)]
    dense = [1 if stride and index == dim else length for index, length in enumerate(shape)]
    strides = list(torch.empty(dense, device="meta").stride())
    strides[dim] = stride or strides[dim]
    count = 1 + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
    if rows.is_cpu:
        # An offset that wraps round then reads zeros, and doesn't crash.
        before = 2**31 * rows.itemsize if count > 2**31 else 0
        if sys.platform == "linux":
            no_reserve = 0x4000
            pages = mmap.mmap(-1, before + count * rows.itemsize, mmap.MAP_PRIVATE | no_reserve)
        else:
            pages = mmap.mmap(-1, before + count * rows.itemsize)
        memory = torch.frombuffer(pages, dtype=rows.dtype, offset=before)
    else:
        memory = rows.new_zeros(count)
    whole = memory.as_strided(shape, strides)
    whole.narrow(dim, size - rows.shape[dim], rows.shape[dim]).copy_(rows)
    return whole
