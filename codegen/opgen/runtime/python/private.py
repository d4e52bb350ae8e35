"""Every use of an API that torch doesn't promise to keep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch._guards import TracingContext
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


def let_subclasses_compile() -> None:
    """Before 2.16, a debugging check on a compiled graph's first run fails on any subclass."""
    from torch._functorch import config

    if torch.__version__ < "2.16.0.dev0" and hasattr(config, "check_custom_op_aliasing"):
        config.check_custom_op_aliasing = False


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


# The rest serves `abi: stable`.

any_requires_grad = _C._any_requires_grad
autograd_excluded = _C._AutoDispatchBelowADInplaceOrView
has_kernel = _C._dispatch_has_kernel_for_dispatch_key
is_forward_grad_enabled = _C._is_fwd_grad_enabled


class SingleLevelFunction(torch.autograd.function._SingleLevelFunction):
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)


def is_forward_mode_on() -> bool:
    """Whether it may be. A compiled graph enters a dual level without telling `forward_ad`."""
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or _C._are_functorch_transforms_active()
        or TracingContext.try_get() is not None
    )


def is_anything_above_autograd(args: tuple[Any, ...]) -> bool:
    return bool(
        _C._has_torch_function(args)
        or _C._is_any_autocast_enabled()
        or _C._is_tracing()
        or is_forward_mode_on()
    )


def function_of(overload: Any) -> Any:
    """What `overload(...)` calls."""
    return overload._op


def without_key(name: str) -> AbstractContextManager[None]:
    keys = _C.DispatchKeySet(getattr(_C.DispatchKey, name))
    guard: AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(keys)
    return guard


@contextmanager
def differentiation_modes(backward: bool, forward: bool) -> Iterator[None]:
    before = torch.is_grad_enabled(), _C._is_fwd_grad_enabled()
    _C._set_grad_enabled(backward)
    _C._set_fwd_grad_enabled(forward)
    try:
        yield
    finally:
        _C._set_grad_enabled(before[0])
        _C._set_fwd_grad_enabled(before[1])


def apply_node(node: Any, *inputs: Any) -> Any:
    if not _C._are_functorch_transforms_active():
        return node.apply(*inputs)
    before = _C._functorch.get_single_level_autograd_function_allowed()
    _C._functorch.set_single_level_autograd_function_allowed(True)
    try:
        return node.apply(*inputs)
    finally:
        _C._functorch.set_single_level_autograd_function_allowed(before)


def is_gradient_wanted(ctx: Any, index: int) -> bool:
    """Whether this backward pass needs the gradient of a node's tensor input."""
    if not ctx.needs_input_grad[index + 1]:
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        return bool(_C._will_engine_execute_node(ctx.next_functions[index][0]))
    except (RuntimeError, AttributeError):  # a leaf that autograd.grad asks for, or no engine
        return True


def below_autograd(overload: Any, mutates: bool) -> Callable[[Any, Any, Any], Any]:
    guard = _C._AutoDispatchBelowAutograd if mutates else autograd_excluded
    redispatch, rest = overload._handle.redispatch_boxed, _C._after_autograd_keyset

    def call(keys: Any, args: Any, kwargs: Any) -> Any:
        with guard():
            return redispatch(keys & rest, *args, **kwargs)

    return call


def below_version_bumps(overload: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    with _C._AutoDispatchBelowADInplaceOrView():
        return overload.redispatch(keys & _C._after_ADInplaceOrView_keyset, *args, **kwargs)


def backend_keys(keys: Any, device: torch.device) -> tuple[Any, str]:
    """The keys after BackendSelect, or else the device's; and the name of the first."""
    keys = keys & _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
    if keys.highestPriorityTypeId() == _C.DispatchKey.Undefined:
        keys = _C.DispatchKeySet(getattr(_C.DispatchKey, _C._dispatch_key_for_device(device.type)))
    return keys, keys.highestPriorityTypeId().name
