"""The levels of torch.func."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .autocast import autocast_devices, autocast_key
from .autograd import has_transform
from .dispatch import Guard, key_set, with_keys, without_keys
from .tangents import dual_level, set_forward_mode

_C: Any = torch._C
Change = Callable[[Tensor], Tensor]


def _innermost_transform() -> Any:
    return torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()


def is_batched(tensor: Tensor) -> bool:
    return bool(_C._functorch.is_batchedtensor(tensor))


def is_legacy_batched(tensor: Tensor) -> bool:
    return bool(_C._functorch.is_legacy_batchedtensor(tensor))


class VmapLevel:
    """The innermost vmap, for a kernel on one of its dispatch keys."""

    def __init__(self) -> None:
        interpreter = _innermost_transform()
        self.level: int = interpreter.level()
        self.size: int = interpreter.batch_size()
        self.randomness: str = interpreter.randomness()

    def unwrap(self, tensor: Tensor) -> tuple[Tensor, int | None]:
        """The tensor inside, and its batch dim if it has one."""
        plain, dim = _C._functorch._unwrap_batched(tensor, self.level)
        return plain, dim

    def wrap(self, tensor: Tensor, dim: int) -> Tensor:
        batched: Tensor = _C._functorch._add_batch_dim(tensor, dim, self.level)
        return batched

    def below(self) -> Guard:
        return without_keys("FuncTorchBatched", "FuncTorchVmapMode")


class LegacyVmapLevel(VmapLevel):
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.level, self.size = max(map(self._innermost, tensors))
        self.randomness = "error"

    @staticmethod
    def _innermost(tensor: Tensor) -> tuple[int, int]:
        """Nothing tells a tensor's level and size, short of removing each level in turn."""
        level = 0
        while is_legacy_batched(tensor):
            level += 1
            tensor = torch._remove_batch_dim(tensor, level, 1, 0)
        return level, tensor.shape[0] if level else 0

    def unwrap(self, tensor: Tensor) -> tuple[Tensor, int | None]:
        if self._innermost(tensor)[0] < self.level:
            return tensor, None
        return torch._remove_batch_dim(tensor, self.level, self.size, 0), 0

    def wrap(self, tensor: Tensor, dim: int) -> Tensor:
        return torch._add_batch_dim(tensor, dim % tensor.dim(), self.level)

    def below(self) -> Guard:
        return nullcontext()


@contextmanager
def new_forward_level() -> Iterator[Change]:
    """A level of torch.func.jvp, which won't itself start among dual tensors. Yields `unwrap`."""
    with dual_level(), set_forward_mode(True):
        level = _C._functorch._jvp_increment_nesting()
        try:
            yield lambda tensor: _C._functorch._unwrap_for_grad(tensor, level)
        finally:
            _C._functorch._jvp_decrement_nesting()


@contextmanager
def one_level_down(op_name: str) -> Iterator[tuple[Change, Change]]:
    """Leave the level of torch.func whose kernel is running. Yields `unwrap` and `wrap`."""
    if not has_transform():
        yield _unchanged, _unchanged
        return
    interpreter = _innermost_transform()
    level = interpreter.level()

    def unwrap(tensor: Tensor) -> Tensor:
        if tensor.requires_grad:  # at this very level, whose history would be lost
            raise NotImplementedError(
                f"{op_name}: a derived tangent can't take dual tensors inside torch.func.grad."
                " Use torch.func.jvp there."
            )
        plain: Tensor = _C._functorch._unwrap_for_grad(tensor, level)
        return plain

    # Entering the level has excluded every key between these two.
    front = _C.DispatchKey.FuncTorchDynamicLayerFrontMode
    back = _C.DispatchKey.FuncTorchDynamicLayerBackMode
    between = _C._dispatch_keyset_full_after(front).add(front)
    between -= _C._dispatch_keyset_full_after(back)
    restored = between - key_set("Tracer", *map(autocast_key, autocast_devices()))
    with interpreter.lower(), with_keys(restored):
        yield unwrap, lambda tensor: _C._functorch._wrap_for_grad(tensor, level)


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor
