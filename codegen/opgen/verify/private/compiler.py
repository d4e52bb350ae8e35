"""Fake tensors, and settings of torch.compile."""

import importlib
import os
import sys
from contextlib import AbstractContextManager

import torch
from torch._subclasses.fake_tensor import FakeTensorMode


def fake_mode() -> FakeTensorMode:
    """Its shapes are static, but a length may depend on the data."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv  # which takes a while

    return FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)


def compile_in_this_process() -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if config := sys.modules.get("torch._inductor.config"):
        config.compile_threads = 1  # type: ignore[attr-defined]


def let_compiled_backward_run_again() -> None:
    importlib.import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]


def random_as_in_eager() -> AbstractContextManager[object]:
    """Inductor would draw the numbers of torch's own random ops in another way."""
    config = importlib.import_module("torch._inductor.config")
    manager: AbstractContextManager[object] = config.patch(fallback_random=True)
    return manager


def silence_vmap_fallback() -> None:
    """From inside a TorchScript op, its warning would reach stderr at every call."""
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
