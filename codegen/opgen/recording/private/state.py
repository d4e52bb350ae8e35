"""Keeps an observer's own work apart from the program that it observes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from opgen.runtime.python.private.autocast import without_autocast
from opgen.runtime.python.private.autograd import without_saved_tensor_hooks
from opgen.runtime.python.private.dispatch import as_in_plain_code
from opgen.runtime.python.private.memory import has_storage
from opgen.runtime.python.private.modes import count_dispatch_modes, without_dispatch_modes
from opgen.runtime.python.values import PLAIN_TENSORS

_C: Any = torch._C
_thread = threading.local()


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values, as its strides say."""
    if type(tensor) not in PLAIN_TENSORS and _C._dispatch_keys(tensor).has(_C.DispatchKey.Python):
        return False
    is_wrapped = _C._functorch.is_functorch_wrapped_tensor(tensor)
    if is_wrapped or torch._is_functional_tensor(tensor) or not has_storage(tensor):
        return False
    is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return not (is_lazy or tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def is_unobserved() -> bool:
    return getattr(_thread, "is_unobserved", False)


@contextmanager
def unobserved() -> Iterator[None]:
    """No mode, hook, tracer or observer sees what runs here. Grad mode is on, and autocast off."""
    before, _thread.is_unobserved = is_unobserved(), True
    if (tracer := _C._get_tracing_state()) is not None:  # a subclass's hook may not set it
        _C._set_tracing_state(None)
    try:
        with (
            without_dispatch_modes() if count_dispatch_modes() else nullcontext(),
            _C.DisableTorchFunction(),
            _C._InferenceMode(False),
            as_in_plain_code(),
            _C._DisableFuncTorch(),
            without_autocast(),
            without_saved_tensor_hooks(),
        ):
            yield
    finally:
        if tracer is not None:
            _C._set_tracing_state(tracer)
        _thread.is_unobserved = before
