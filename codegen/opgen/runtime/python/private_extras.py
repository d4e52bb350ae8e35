"""The private APIs of torch that only some ops and types need. Other projects don't carry this."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch, _pytree

from .private import (
    autocast_devices,
    autocast_key,
    change_default,
    find,
    first_key,
    has_storage,
    has_transform,
    is_registered,
    key_of_device,
    key_set,
    without_autograd,
    without_dispatch_modes,
)

_C: Any = torch._C
pytree: Any = _pytree
DispatchMode = _python_dispatch.TorchDispatchMode
any_requires_grad = find("_any_requires_grad")
without_subclass_hooks = find("DisableTorchFunctionSubclass")


def below_version_bumps(overload: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    with without_autograd():
        return redispatcher(overload)(keys & _C._after_ADInplaceOrView_keyset, *args, **kwargs)


def cannot_take_history(tensor: Tensor) -> bool:
    """Whether autograd refuses a write to the tensor."""
    base = tensor._base
    if base is None:
        return tensor.requires_grad and tensor.is_leaf
    is_plain_view = _C._autograd._get_creation_meta(tensor) == _C._autograd.CreationMeta.DEFAULT
    return not is_plain_view or (tensor.requires_grad and base.is_leaf)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def is_batched(tensor: Tensor) -> bool:
    return bool(_C._functorch.is_batchedtensor(tensor))


def storage_of(tensor: Tensor) -> int:
    """A number that is the same for tensors that share memory, also inside a transform."""
    plain = torch.func.debug_unwrap(tensor)
    return plain.untyped_storage()._cdata if has_storage(plain) else id(plain)


def place_of(tensor: Tensor) -> tuple[int, str] | None:
    """Where a tensor starts, unless it is empty. The offset is text, since it may be symbolic."""
    plain = torch.func.debug_unwrap(tensor)
    is_empty = isinstance(plain.numel(), int) and not plain.numel()
    return None if is_empty else (storage_of(plain), str(plain.storage_offset()))


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    with ExitStack() as stack:
        while hooks := _C._autograd._top_saved_tensors_default_hooks(True):
            _C._autograd._pop_saved_tensors_default_hooks()
            stack.callback(_C._autograd._push_saved_tensors_default_hooks, *hooks)
        yield


@contextmanager
def _dual_level() -> Iterator[None]:
    """The one that is open. A backward pass through a tangent may come after it has closed."""
    with ExitStack() as stack:
        if forward_ad._current_level < 0:
            with suppress(RuntimeError):  # a compiled graph opens one without telling `forward_ad`
                stack.callback(_C._exit_dual_level, level=_C._enter_dual_level())
        yield


@contextmanager
def new_forward_level() -> Iterator[Callable[[Tensor], Tensor]]:
    """That of torch.func.jvp, which won't itself start among dual tensors. It gives `unwrap`."""
    with _dual_level(), forward_ad._set_fwd_grad_enabled(True):
        level = _C._functorch._jvp_increment_nesting()
        try:
            yield lambda tensor: _C._functorch._unwrap_for_grad(tensor, level)
        finally:
            _C._functorch._jvp_decrement_nesting()


@contextmanager
def one_level_down(op_name: str) -> Iterator[tuple[Any, Any]]:
    """Leave the level of torch.func whose kernel is running. It gives `unwrap` and `wrap`."""
    if not has_transform():
        yield (lambda tensor: tensor,) * 2
        return
    interpreter: Any = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    level = interpreter.level()

    def unwrap(tensor: Tensor) -> Any:
        if tensor.requires_grad:  # at this very level, whose history would be lost
            raise NotImplementedError(
                f"{op_name}: a derived tangent can't take dual tensors inside torch.func.grad."
                " Use torch.func.jvp there."
            )
        return _C._functorch._unwrap_for_grad(tensor, level)

    # Entering the level has excluded every key between these two.
    front, back = (
        getattr(_C.DispatchKey, f"FuncTorchDynamicLayer{end}Mode") for end in ("Front", "Back")
    )
    between = _C._dispatch_keyset_full_after(front).add(front) - _C._dispatch_keyset_full_after(
        back
    )
    restored = between - key_set("Tracer", *map(autocast_key, autocast_devices()))
    with interpreter.lower():
        included = _C._dispatch_tls_local_include_set()
        with _C._ForceDispatchKeyGuard(included, _C._dispatch_tls_local_exclude_set() - restored):
            yield unwrap, lambda tensor: _C._functorch._wrap_for_grad(tensor, level)


def keep_until_autocast_ends(value: object) -> None:
    """Nothing tells of that. But torch then drops its casts, and with them a leaf that it cast."""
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


def arguments_by_name(overload: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    parameters = overload._schema.arguments
    values = {one.name: one.default_value for one in parameters}
    values.update(zip(values, args, strict=False), **kwargs)
    return values


def state_of(generator: torch.Generator) -> bytes:
    """Also inside a transform or a tracer, which would wrap the tensor that holds it."""
    with without_dispatch_modes(), _C._DisableFuncTorch(), _C.DisableTorchFunction():
        state = generator.get_state()
        return ctypes.string_at(state.data_ptr(), state.nbytes)


def fresh_view(view: Tensor) -> Tensor:
    """The same view of the same base, with none of this one's hooks."""
    fresh: Tensor = view._view_func(view._base)  # type: ignore[attr-defined]
    return fresh


def without_version(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or tensor.is_inference() or not tensor._version else tensor.data


def address_of(tensor: Tensor) -> int:
    return int(_C._data_address(tensor) + tensor.storage_offset() * tensor.element_size())


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


def functionalizing_mode() -> Any:
    return torch._subclasses.functional_tensor.FunctionalTensorMode


def is_traced_type(kind: type) -> bool:
    functional, fake = torch._subclasses.functional_tensor, torch._subclasses.FakeTensor
    return kind in (Tensor, functional.FunctionalTensor) or issubclass(kind, fake)


def export_keeps_ops_whole() -> bool:
    """True under torch.export, except for AOTInductor."""
    from torch._functorch import config

    return not config.decompose_custom_triton_ops


def without_wrap_triton() -> Any:
    return torch._library.triton.set_wrap_triton_enabled(False)


def overload_for(qualified_name: str, args: Any, kwargs: Any) -> str:
    return str(_C._jit_resolve_packet(qualified_name, *args, **kwargs))


class Trace:
    """The graph that torch.jit.trace is recording."""

    def __init__(self) -> None:
        self._state = _C._get_tracing_state()
        self.constant = self._state.graph().insertConstant
        self.value_of = _C._get_value_trace

    @staticmethod
    def schema_of(overload: Any) -> Any:
        return overload._schema

    def add(self, kind: str, inputs: list[Any]) -> Any:
        """A node, with no outputs yet."""
        return self._state.graph().insertNode(self._state.graph().create(kind, inputs, 0))

    def set_value(self, tensor: Tensor, output: Any) -> None:
        output.inferTypeFrom(tensor)
        _C._set_value_trace(tensor, output)

    @contextmanager
    def paused(self) -> Iterator[None]:
        _C._set_tracing_state(None)
        try:
            yield
        finally:
            _C._set_tracing_state(self._state)


def keep_in_graphs(overload: Any, library: Any) -> None:
    """An op with no result and no mutation is there for its effect, so it is not dead code."""
    effects = torch._library.effects
    torch.library._register_effectful_op(overload, effects.EffectType.ORDERED, lib=library)


def keys_after_backend_select(keys: Any) -> Any:
    """None if there are none."""
    keys = keys & _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
    return None if first_key(keys) == "Undefined" else keys


def device_keys(device: torch.device) -> Any:
    return key_set(key_of_device(device))


def redispatcher(overload: Any) -> Any:
    """What `overload.redispatch` calls."""
    return overload._handle.redispatch_boxed


@cache
def aten_overloads(name: str) -> list[tuple[Any, list[Any]]]:
    """Those that change no tensor, each with its parameters."""
    packet: Any = getattr(torch.ops.aten, name, None)
    if not hasattr(packet, "overloads"):
        return []
    return [
        (overload, overload._schema.arguments)
        for overload in (getattr(packet, n or "default") for n in sorted(packet._overload_names))
        if not overload._schema.is_mutable and is_registered(overload.name())
    ]


def let_subclasses_compile() -> None:
    """Before 2.16, a debugging check on a compiled graph's first run fails on any subclass."""
    from torch._functorch import config

    if torch.__version__ < "2.16.0.dev0" and hasattr(config, "check_custom_op_aliasing"):
        change_default(config, "check_custom_op_aliasing", lambda _: False)
