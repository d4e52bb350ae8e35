"""Autocast's state."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from .autograd import without_saved_tensor_hooks
from .dispatch import Guard, key_of_device
from .lookup import find
from .modes import without_dispatch_modes

_C: Any = torch._C
without_autocast: Callable[[], Guard] = find("_DisableAutocast")
_is_on_for_any_but_mps: Callable[[], bool] = find("_is_any_autocast_enabled")


def _is_on_for_any() -> bool:
    return _is_on_for_any_but_mps() or torch.is_autocast_enabled("mps")


is_any_autocast_enabled = (
    _is_on_for_any if torch.backends.mps.is_built() else _is_on_for_any_but_mps
)


@cache
def autocast_devices() -> list[str]:
    return list(_C._autocast_supported_devices())


@cache
def autocast_key(device: str) -> str:
    return f"Autocast{key_of_device(device)}"


def keep_until_autocast_ends(value: object) -> None:
    """torch has no hook for that, but it then drops its casts, and so a leaf that it has cast."""
    with (
        without_dispatch_modes(),
        _C.DisableTorchFunction(),
        without_saved_tensor_hooks(),
        _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.AutocastCPU, False),
        torch.enable_grad(),
    ):
        leaf = torch.empty(0, 0, dtype=torch.float32, device="cpu", requires_grad=True)
        vars(leaf)["kept"] = value
        torch.mm(leaf, leaf)
