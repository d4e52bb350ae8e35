"""Finds a user's Python kernel, and sets the state in which it runs."""

import importlib
from contextlib import nullcontext
from functools import wraps
from operator import attrgetter
from types import ModuleType

import torch
from torch import is_grad_enabled

from ..op import Kernel, Op
from ..private.autocast import is_any_autocast_enabled, without_autocast
from ..private.autograd import set_grad_enabled
from ..private.dispatch import Guard, as_in_plain_code, has_keys_turned_off
from ..private.modes import without_dispatch_modes
from ..private.tangents import has_dual_level, set_forward_mode


class UserFunction:
    """`package.module:function`, as ops.yaml names it."""

    def __init__(self, op: Op, role: str, target: str) -> None:
        self.op, self.role, self.target = op, role, target
        self.module_name, _, path = target.partition(":")
        self._get_from = attrgetter(path)
        self._module: ModuleType | None = None

    def find(self) -> Kernel:
        """Each call looks it up, so that a package loads without Triton, and a reload works."""
        try:
            function: Kernel = self._get_from(self._module or self._import())
        except (ImportError, AttributeError) as error:
            what = f"its {self.role} kernel, {self.target}"
            raise ImportError(f"{self.op.name}: can't import {what}: {error}") from error
        return function

    def _import(self) -> ModuleType:
        # The first call may be a traced one, and the module's own tensors must still be real.
        with without_dispatch_modes():
            self._module = importlib.import_module(self.module_name)
        return self._module


def as_kernel(function: Kernel) -> Kernel:
    """Runs a printed kernel as plain code would, but with grad mode and autocast off."""

    @wraps(function)
    def kernel(*args: object, **kwargs: object) -> object:
        was_enabled = is_grad_enabled()
        if was_enabled:
            set_grad_enabled(False)
        try:
            if has_keys_turned_off() or is_any_autocast_enabled():
                with as_in_plain_code(), without_autocast(), _without_tangents():
                    return function(*args, **kwargs)
            return function(*args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise
        finally:
            set_grad_enabled(was_enabled)

    return kernel


def _without_tangents() -> Guard:
    return set_forward_mode(False) if has_dual_level() else nullcontext()


def raise_if_out_of_memory(error: Exception) -> None:
    # Only the allocators of accelerators raise this class themselves.
    if isinstance(error, MemoryError) or "DefaultCPUAllocator: " in str(error):
        raise torch.OutOfMemoryError(str(error)) from error


def on_device(device: torch.device) -> Guard:
    """Make a device the current one, on which Triton and the like launch."""
    if device.index is None or torch.accelerator.device_count() < 2:
        return nullcontext()
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or accelerator.type != device.type:
        return nullcontext()
    return torch.accelerator.device_index(device.index)
