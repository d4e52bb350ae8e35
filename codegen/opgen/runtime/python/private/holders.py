"""Counts all that refers to a tensor or to its memory."""

import ctypes
import sys
import weakref
from typing import Any

import torch
from torch import Tensor

from .autograd import Context

_C: Any = torch._C


def counts_of(tensor: Tensor, control: object) -> tuple[int, ...]:
    """Numbers that mean something only beside those of another tensor.

    `control` has come through the same frames, which hold more references under a debugger.
    """
    with _C.DisableTorchFunction():
        counts = [sys.getrefcount(tensor) - sys.getrefcount(control), *_counts_in_cpp(tensor)]
        for other in (tensor.untyped_storage(), *([tensor._base] if tensor._is_view() else [])):
            counts += [sys.getrefcount(other), *_counts_in_cpp(other)]
    return tuple(counts)


def _counts_in_cpp(held: Any) -> tuple[int, int]:
    # Nothing else tells of weak references in C++. Both counters follow the vtable's pointer.
    counters = ctypes.c_uint64.from_address(held._cdata + ctypes.sizeof(ctypes.c_void_p))
    return counters.value, weakref.getweakrefcount(held)


def weak_reference_to_memory(tensor: Tensor) -> object:
    from torch.multiprocessing.reductions import StorageWeakRef

    return StorageWeakRef(tensor.untyped_storage())


def is_last_pass(ctx: Context) -> bool:
    """Whether the node's saved tensors are autograd's own, and are freed after this run."""
    # Compiled autograd passes a stand-in for the node.
    if not isinstance(ctx, _C._FunctionBase) or keeps_graph():
        return False
    return all(one.unpack_hook is None for one in ctx._raw_saved_tensors)


def keeps_graph() -> bool:
    """Whether the backward pass that is running has `retain_graph`."""
    return bool(_C._autograd._get_current_graph_task_keep_graph())
