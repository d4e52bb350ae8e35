"""Forward-mode AD."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .autograd import has_transform
from .dispatch import Guard, without_keys

_C: Any = torch._C
# Each `next` opens a dual level and closes it, which raises if one is open already. All of that
# happens in C, so under the GIL no other thread can find the level open.
_attempts_to_open = map(_C._exit_dual_level, iter(_C._enter_dual_level, None))
_HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()


def has_dual_level() -> bool:
    return forward_ad._current_level >= 0


def may_have_tangents() -> bool:
    """Whether a dual level or a transform is active. To ask a tensor costs more than a small op."""
    return has_transform() or is_dual_level_open()


def is_dual_level_open() -> bool:
    """Without a GIL there is no safe way to ask, so the answer is that one may be."""
    if forward_ad._current_level >= 0 or not _HAS_GIL:
        return True
    try:  # a compiled or exported graph opens its level without telling `forward_ad`
        next(_attempts_to_open)
    except RuntimeError:
        return True
    return False


def has_tangent(tensor: Tensor) -> bool:
    if torch.is_inference_mode_enabled() or tensor.layout != torch.strided:
        return False
    # The question is an op, which no mode or tracer may see.
    with _C.DisableTorchFunction(), without_keys("Python", "PreDispatch", "Tracer"):
        return torch._unpack_dual(tensor, 0)[1] is not None


def primal(tensor: Tensor) -> Tensor:
    return forward_ad.unpack_dual(tensor, level=0).primal if has_tangent(tensor) else tensor


def set_forward_mode(is_enabled: bool) -> Guard:
    return forward_ad._set_fwd_grad_enabled(is_enabled)  # type: ignore[no-any-return, unused-ignore]


def differentiation_modes() -> tuple[bool, bool]:
    """Whether grad mode is on, and whether forward mode is."""
    return torch.is_grad_enabled(), _C._is_fwd_grad_enabled()


@contextmanager
def set_differentiation_modes(backward: bool, forward: bool) -> Iterator[None]:
    with torch.set_grad_enabled(backward), set_forward_mode(forward):
        yield


@contextmanager
def dual_level() -> Iterator[None]:
    """The level that is open. A backward pass through a tangent may come after it has closed."""
    with ExitStack() as stack:
        if forward_ad._current_level < 0:
            with suppress(RuntimeError):  # a graph may have opened one
                stack.callback(_C._exit_dual_level, level=_C._enter_dual_level())
        yield
