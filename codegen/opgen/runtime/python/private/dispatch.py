"""The dispatcher: its table of kernels, its keys, and the keys that a thread has turned off."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias

import torch

from .lookup import find

_C: Any = torch._C
Keys: TypeAlias = torch.DispatchKeySet
Overload: TypeAlias = "torch._ops.OpOverload[..., Any]"
Guard: TypeAlias = AbstractContextManager[object]

AFTER_AUTOGRAD: Keys = _C._after_autograd_keyset
AFTER_VERSIONS: Keys = _C._after_ADInplaceOrView_keyset
AFTER_BACKEND_SELECT: Keys = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)

has_kernel: Callable[[str, str], bool] = find("_dispatch_has_kernel_for_dispatch_key")
below_autograd: Callable[[], Guard] = find("_AutoDispatchBelowADInplaceOrView")
below_autograd_with_versions: Callable[[], Guard] = find("_AutoDispatchBelowAutograd")
_is_excluded: Callable[[object], bool] = find("_dispatch_tls_is_dispatch_key_excluded")
_AUTOGRAD, _CONJUGATE = _C.DispatchKey.AutogradFunctionality, _C.DispatchKey.Conjugate


@cache
def key_set(*names: str) -> Keys:
    key = getattr(_C.DispatchKey, names[0], None) or _C._dispatch_key_parse(names[0])
    keys = torch.DispatchKeySet(key)
    return keys | key_set(*names[1:]) if names[1:] else keys


_OF_INFERENCE = key_set(
    "Conjugate", "Negative", "ZeroTensor", "FuncTorchDynamicLayerFrontMode",
    "FuncTorchDynamicLayerBackMode", "FuncTorchGradWrapper", "FuncTorchBatched",
    "FuncTorchVmapMode",
)  # fmt: skip
_OF_PLAIN_CODE = _OF_INFERENCE | key_set(
    "AutogradFunctionality", "AutogradOther", "ADInplaceOrView"
)


def without_keys(*names: str) -> Guard:
    guard: Guard = _C._ExcludeDispatchKeyGuard(key_set(*names))
    return guard


def has_keys_turned_off() -> bool:
    """Whether the dispatcher, on its way to a kernel, turned off a key that plain code has on."""
    return _is_excluded(_AUTOGRAD) and (
        _is_excluded(_CONJUGATE) or not torch.is_inference_mode_enabled()
    )


def as_in_plain_code() -> Guard:
    """Turn those keys on again.

    Without them, a kernel's own use of autograd gives zeros, and a lazy sign is lost.
    """
    return with_keys(_OF_INFERENCE if torch.is_inference_mode_enabled() else _OF_PLAIN_CODE)


def with_keys(keys: Keys) -> Guard:
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    guard: Guard = _C._ForceDispatchKeyGuard(included, excluded - keys)
    return guard


def key_of_device(device: torch.device | str) -> str:
    return str(_C._dispatch_key_for_device(device if isinstance(device, str) else device.type))


def first_key(keys: Keys) -> str:
    return _first_key(keys.raw_repr())


@cache  # since an enum's name takes microseconds to find
def _first_key(bits: int) -> str:
    return str(torch.DispatchKeySet.from_raw_repr(bits).highestPriorityTypeId().name)


def redispatcher(overload: Overload) -> Callable[..., Any]:
    """What `overload.redispatch` calls."""
    unboxed = getattr(overload, "_pyobj_dispatcher", None)
    return unboxed.redispatch if unboxed else boxing_redispatcher(overload)


def boxing_redispatcher(overload: Overload) -> Callable[..., Any]:
    return overload._handle.redispatch_boxed


def is_registered(qualified_name: str) -> bool:
    name, _, overload = qualified_name.partition(".")
    try:
        _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def register_kernel(
    library: torch.library.Library, name: str, key: str, kernel: object, with_keyset: bool
) -> None:
    """Unlike `Library.impl`, this lets others replace the kernel, as they may one in C++."""
    assert library.m is not None
    library.m.impl(name, key, kernel, with_keyset)


def keep_in_graphs(overload: Overload, library: torch.library.Library) -> None:
    """An op with no result and no mutation is there for its effect, so it is not dead code."""
    effects = torch._library.effects
    torch.library._register_effectful_op(overload, effects.EffectType.ORDERED, lib=library)
