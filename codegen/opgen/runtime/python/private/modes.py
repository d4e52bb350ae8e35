"""Dispatch modes, and the hooks of tensor subclasses."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _python_dispatch, _pytree

from .dispatch import Guard
from .lookup import find

_C: Any = torch._C
pytree: Any = _pytree
DispatchMode = _python_dispatch.TorchDispatchMode
count_dispatch_modes: Callable[[], int] = find("_len_torch_dispatch_stack")
has_function_mode: Callable[[], bool] = find("_is_torch_function_mode_enabled")
without_subclass_hooks: Callable[[], Guard] = find("DisableTorchFunctionSubclass")


def without_dispatch_modes() -> Guard:
    guard: Guard = _python_dispatch._disable_current_modes()
    return guard


def state_of(generator: torch.Generator) -> bytes:
    """This works inside a transform or a tracer too, which would wrap the state's tensor."""
    with without_dispatch_modes(), _C._DisableFuncTorch(), _C.DisableTorchFunction():
        state = generator.get_state()
        return ctypes.string_at(state.data_ptr(), state.nbytes)
