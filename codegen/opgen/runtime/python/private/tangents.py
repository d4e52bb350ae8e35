"""Forward-mode AD."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .autograd import has_transform
from .dispatch import Guard, without_keys
from .modes import count_dispatch_modes

_C: Any = torch._C
# A graph opens its dual level without telling `forward_ad`. It was traced with a tangent, though.
_has_traced_a_tangent = False


def has_dual_level() -> bool:
    return forward_ad._current_level >= 0


def may_have_tangents() -> bool:
    """A quick test. To ask a tensor costs more than a small op does."""
    if forward_ad._current_level >= 0 or _has_traced_a_tangent:
        return True
    return has_transform() or count_dispatch_modes() > 0


def has_tangent(tensor: Tensor) -> bool:
    global _has_traced_a_tangent
    if torch.is_inference_mode_enabled() or tensor.layout != torch.strided:
        return False
    # The question is an op, which no mode or tracer may see.
    with _C.DisableTorchFunction(), without_keys("Python", "PreDispatch", "Tracer"):
        if torch._unpack_dual(tensor, 0)[1] is None:
            return False
    if count_dispatch_modes() and not has_transform():
        _has_traced_a_tangent = True
    return True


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
        if not has_dual_level():
            with suppress(RuntimeError):  # a graph may have opened one
                stack.callback(_C._exit_dual_level, level=_C._enter_dual_level())
        yield
