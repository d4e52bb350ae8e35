"""Fake tensors, and settings of torch.compile."""

from contextlib import AbstractContextManager

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv


def fake_mode() -> FakeTensorMode:
    """Its shapes are static, but a length may depend on the data."""
    return FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)


def compile_in_this_process() -> None:
    torch._inductor.config.compile_threads = 1


def let_compiled_backward_run_again() -> None:
    torch._functorch.config.donated_buffer = False


def random_as_in_eager() -> AbstractContextManager[object]:
    """Inductor would draw the numbers of torch's own random ops in another way."""
    manager: AbstractContextManager[object] = torch._inductor.config.patch(fallback_random=True)
    return manager
