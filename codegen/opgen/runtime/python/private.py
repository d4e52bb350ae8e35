"""Every use of an API that torch doesn't promise to keep."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils import _pytree

_C: Any = torch._C
pytree: Any = _pytree
without_subclass_hooks = _C.DisableTorchFunctionSubclass


def decide(how: str, condition: Any) -> bool:
    # Imported late, since it brings in sympy, which only tracing needs.
    from torch.fx.experimental import symbolic_shapes

    return bool(getattr(symbolic_shapes, how)(condition))


def is_registered(qualified_name: str) -> bool:
    name, _, overload = qualified_name.partition(".")
    try:
        _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a is b or (_C._has_storage(a) and _C._has_storage(b) and _C._is_alias_of(a, b))


def without_autocast() -> AbstractContextManager[None]:
    guard: AbstractContextManager[None] = _C._DisableAutocast()
    return guard


class VmapLevel:
    """The innermost vmap, for a kernel on one of its dispatch keys."""

    def __init__(self) -> None:
        from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

        interpreter: Any = retrieve_current_functorch_interpreter()
        self.level: int = interpreter.level()
        self.size: int = interpreter.batch_size()
        self.randomness: str = interpreter.randomness()

    def unwrap(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int | None]:
        plain, dim = _C._functorch._unwrap_batched(tensor, self.level)
        return plain, dim

    def wrap(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        batched: torch.Tensor = _C._functorch._add_batch_dim(tensor, dim, self.level)
        return batched

    def below(self) -> AbstractContextManager[None]:
        keys = _C.DispatchKeySet(_C.DispatchKey.FuncTorchBatched)
        guard: AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(
            keys.add(_C.DispatchKey.FuncTorchVmapMode)
        )
        return guard
