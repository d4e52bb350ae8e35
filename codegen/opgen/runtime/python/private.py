"""The APIs that torch doesn't promise to keep. One that is gone fails only when it is used."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial, reduce
from operator import or_
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

_C: Any = torch._C
Function = TypeVar("Function", bound=Callable[..., Any])
_KEYS_OF_AUTOGRAD = ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView")
_KEYS_OF_PLAIN_CODE = (
    "Conjugate", "Negative", "ZeroTensor", "FuncTorchDynamicLayerFrontMode",
    "FuncTorchDynamicLayerBackMode", "FuncTorchGradWrapper", "FuncTorchBatched",
    "FuncTorchVmapMode",
)  # fmt: skip


def find(name: str, owner: Any = _C) -> Any:
    def missing(*_args: Any) -> Any:
        raise RuntimeError(f"torch {torch.__version__} lacks torch._C.{name}. Update this package.")

    return getattr(owner, name, missing)


has_kernel = find("_dispatch_has_kernel_for_dispatch_key")
has_storage = find("_has_storage")
keys_of = find("_dispatch_keys")
is_any_autocast_enabled = find("_is_any_autocast_enabled")
set_grad_enabled = find("_set_grad_enabled")
without_autocast = find("_DisableAutocast")
without_autograd = find("_AutoDispatchBelowADInplaceOrView")
count_dispatch_modes = find("_len_torch_dispatch_stack")
_has_function_mode = find("_is_torch_function_mode_enabled")
has_transform = find("_are_functorch_transforms_active")
_is_profiling = find("_profiler_enabled", torch.autograd)
is_tracing = find("_is_tracing")
replicates_implicitly = find("_get_dtensor_allow_implicit_replication")
python_impls: set[str] = getattr(torch.library, "_impls", set())  # as "ns/op.overload/Key"

if torch.backends.mps.is_built():  # which torch's function leaves out
    _any_but_mps = is_any_autocast_enabled
    is_any_autocast_enabled = lambda: _any_but_mps() or torch.is_autocast_enabled("mps")  # noqa: E731


def decide(how: str, condition: Any) -> bool:
    # Imported late, since it brings in sympy, which only tracing needs.
    from torch.fx.experimental import symbolic_shapes

    return bool(getattr(symbolic_shapes, how)(condition))


def example_of(size: Any) -> Any:
    """What a symbolic size is in the call that is being traced; None if the data decides."""
    return size if isinstance(size, int) else size.node.hint


def change_default(config: Any, name: str, change: Callable[[Any], Any]) -> None:
    """Assigning to one of torch's settings would hold in this thread only."""
    entry = config._config[name]
    is_set = isinstance(entry.env_value_default, type(entry.default))
    entry.env_value_default = change(entry.env_value_default if is_set else entry.default)


def is_registered(qualified_name: str) -> bool:
    name, _, overload = qualified_name.partition(".")
    try:
        _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def has_own_memory(tensor: Tensor) -> bool:
    """False if another tensor holds it, or if it may be borrowed, as by `from_numpy`."""
    if not has_storage(tensor):
        return False
    storage = tensor.untyped_storage()  # which is a second holder
    return storage.resizable() and bool(_C._storage_Use_Count(storage._cdata) == 2)


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def set_versions(tensors: tuple[Tensor, ...], versions: tuple[int, ...]) -> None:
    _C._autograd._unsafe_set_version_counter(tensors, versions)


def share_memory(a: Tensor, b: Tensor) -> bool:
    if not (has_storage(a) and has_storage(b)):
        return a is b
    return bool(_C._is_alias_of(a, b))


@cache
def autocast_devices() -> list[str]:
    return list(_C._autocast_supported_devices())


def autocast_key(device: str) -> str:
    return f"Autocast{_C._dispatch_key_for_device(device)}"


@cache
def key_set(*names: str) -> Any:
    keys = _C.DispatchKeySet(
        getattr(_C.DispatchKey, names[0], None) or _C._dispatch_key_parse(names[0])
    )
    return keys | key_set(*names[1:]) if names[1:] else keys


def without_keys(*names: str) -> Any:
    return _C._ExcludeDispatchKeyGuard(key_set(*names))


def as_in_plain_code() -> Any:
    """Turn on again what the dispatcher turned off on its way to a kernel.

    Without those keys, the kernel's own use of autograd gives zeros, and a lazy sign is lost.
    """
    keys = _KEYS_OF_PLAIN_CODE + (() if torch.is_inference_mode_enabled() else _KEYS_OF_AUTOGRAD)
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    return _C._ForceDispatchKeyGuard(included, excluded - key_set(*keys))


def without_tangents() -> Any:
    has_duals = forward_ad._current_level >= 0
    return forward_ad._set_fwd_grad_enabled(False) if has_duals else nullcontext()


def current_compilation() -> Any:
    """An object that lasts while torch.compile works on one graph, or else None."""
    return torch._guards.TracingContext.try_get()


def without_dispatch_modes() -> Any:
    return torch.utils._python_dispatch._disable_current_modes()


def hidden_from_dynamo(function: Function) -> Function:
    """After a graph break, torch.compile would compile it and all that it calls.

    Unlike `torch.compiler.disable`, this costs nothing at a call, and doesn't import Dynamo.
    """
    if isinstance(function, FunctionType):
        frames = _C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(function.__code__, skip)
    return function


def is_call_watched() -> bool:
    """By a mode, a transform, a tracer or the profiler."""
    return (
        _has_function_mode()
        or count_dispatch_modes()
        or has_transform()
        or is_tracing()
        or _is_profiling()
        or forward_ad._current_level >= 0
    )


def key_number(tensors: Iterable[Tensor]) -> int:
    """A call's dispatch keys, in a form that can be hashed."""
    return int(reduce(or_, map(keys_of, tensors), _C._dispatch_tls_local_include_set()).raw_repr())


def keys_below_autograd(number: int) -> Any:
    """Less Autocast, Autograd and the keys that do nothing."""
    skipped = ("AutogradFunctionality", "ADInplaceOrView", "BackendSelect")
    autocast = map(autocast_key, autocast_devices())
    return _C.DispatchKeySet.from_raw_repr(number) - key_set(*skipped, *autocast)


is_autograd_excluded = partial(
    find("_dispatch_tls_is_dispatch_key_excluded"), _C.DispatchKey.AutogradFunctionality
)


def below_autograd(
    overload: Any, keys: Any, args: Any, kwargs: Any, counts_writes: bool = False
) -> Any:
    with _C._AutoDispatchBelowAutograd() if counts_writes else without_autograd():
        return overload._handle.redispatch_boxed(keys & _C._after_autograd_keyset, *args, **kwargs)


def has_tangent(tensor: Tensor) -> bool:
    # A compiled graph enters a dual level without telling `forward_ad`, so the tensor is asked.
    # But the question is an op, which no mode or tracer may see.
    if torch.is_inference_mode_enabled() or tensor.layout != torch.strided:
        return False
    with _C.DisableTorchFunction(), without_keys("Python", "PreDispatch", "Tracer"):
        return torch._unpack_dual(tensor, 0)[1] is not None


def primal(tensor: Tensor) -> Tensor:
    return forward_ad.unpack_dual(tensor, level=0).primal if has_tangent(tensor) else tensor


def differentiation_modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), _C._is_fwd_grad_enabled()


@contextmanager
def set_differentiation_modes(backward: bool, forward: bool) -> Iterator[None]:
    with torch.set_grad_enabled(backward), forward_ad._set_fwd_grad_enabled(forward):
        yield


def node_class(name: str, *methods: Callable[..., Any]) -> Any:
    """Like an autograd.Function, but for one level of torch.func only."""
    members = {method.__name__: staticmethod(hidden_from_dynamo(method)) for method in methods}
    members["_compiled_autograd_key"] = staticmethod(torch.autograd.Function._compiled_autograd_key)
    node: Any = type(name, (torch.autograd.function._SingleLevelFunction,), members)
    node._backward_cls.apply = node.backward  # which would look that up at each call
    return node


def apply_node(node: Any, *inputs: Any) -> Any:
    if not has_transform():
        return node.apply(*inputs)
    with torch._functorch.utils.enable_single_level_autograd_function():
        return node.apply(*inputs)


def gradients_wanted(ctx: Any) -> tuple[bool, ...]:
    """`needs_input_grad`, less what this backward pass doesn't lead to."""
    if torch.compiler.is_dynamo_compiling() or not hasattr(ctx, "next_functions"):
        return tuple(ctx.needs_input_grad)  # as under compiled autograd
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return tuple([is_needed and _will_run(next(nodes)) for is_needed in ctx.needs_input_grad])


def _will_run(node: Any) -> bool:
    try:
        return bool(_C._will_engine_execute_node(node))
    except RuntimeError:  # a leaf that autograd.grad asks for, or no engine
        return True


class VmapLevel:
    """The innermost vmap, for a kernel on one of its dispatch keys."""

    def __init__(self) -> None:
        interpreter: Any = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
        self.level: int = interpreter.level()
        self.size: int = interpreter.batch_size()
        self.randomness: str = interpreter.randomness()

    def unwrap(self, tensor: Tensor) -> Any:
        """The tensor inside, and its batch dim or None."""
        return _C._functorch._unwrap_batched(tensor, self.level)

    def wrap(self, tensor: Tensor, dim: int) -> Any:
        return _C._functorch._add_batch_dim(tensor, dim, self.level)

    def below(self) -> Any:
        return without_keys("FuncTorchBatched", "FuncTorchVmapMode")


class LegacyVmapLevel(VmapLevel):
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.level, self.size = max(map(self._innermost, tensors))
        self.randomness = "error"

    @staticmethod
    def _innermost(tensor: Tensor) -> tuple[int, int]:
        """Nothing tells a tensor's level and size, short of removing each level in turn."""
        level = 0
        while _C._functorch.is_legacy_batchedtensor(tensor):
            level += 1
            tensor = torch._remove_batch_dim(tensor, level, 1, 0)
        return level, tensor.shape[0] if level else 0

    def unwrap(self, tensor: Tensor) -> Any:
        if self._innermost(tensor)[0] < self.level:
            return tensor, None
        return torch._remove_batch_dim(tensor, self.level, self.size, 0), 0

    def wrap(self, tensor: Tensor, dim: int) -> Any:
        return torch._add_batch_dim(tensor, dim % tensor.dim(), self.level)

    def below(self) -> Any:
        return nullcontext()


def translate_to_onnx(overload: Any, function: Callable[..., Any]) -> None:
    """A user's own translation, or decomposition, still goes first."""
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    if overload not in torch._decomp.decomposition_table:
        onnx_impl(overload, no_compile=True)(function)


def key_of_device(device: torch.device) -> str:
    return str(_C._dispatch_key_for_device(device.type))


def first_key(keys: Any) -> str:
    return str(keys.highestPriorityTypeId().name)
