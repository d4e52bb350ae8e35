"""The Autocast kernel of every op that has a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ..loading.library import Library
from ..op import Kernel, Op, Values
from ..private.autocast import autocast_devices, autocast_key
from ..private.dispatch import without_keys
from ..values import by_label, map_tensors, tensors_in
from .cast_cache import cached_cast


@dataclass(frozen=True)
class Policy:
    castable: Sequence[torch.dtype]
    casts: Mapping[str, str] = field(default_factory=dict)
    restored: Sequence[str] = ()  # the results that get back the dtype of `output`
    output: str = ""
    unless_given: Sequence[str] = ()  # the arguments that choose their dtype instead


def register_autocast(library: Library, op: Op, policy: Policy) -> None:
    """Register a kernel for AutocastCPU, AutocastCUDA and the key of each other device."""
    for device in autocast_devices():
        library.impl(op, autocast_key(device), _autocast_kernel(op, policy, device))


def _autocast_kernel(op: Op, policy: Policy, device: str) -> Kernel:
    return lambda *args, **kwargs: _cast_and_call(op, policy, device, op.gather(args, kwargs))


def casting_first(op: Op, policy: Policy, kernel: Kernel) -> Kernel:
    """Wrap the kernel of a key that comes before Autocast, and never passes the call on to it."""

    def run(*args: object, **kwargs: object) -> object:
        values = op.gather(args, kwargs)
        for device in {tensor.device.type for tensor in by_label(values, values).values()}:
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                return _cast_and_call(op, policy, device, values)
        return kernel(*args, **kwargs)

    return run


def _cast_and_call(op: Op, policy: Policy, device: str, values: Values) -> object:
    device_type, lower = torch.device(device).type, torch.get_autocast_dtype(device)

    def is_castable(tensor: Tensor) -> bool:
        return tensor.dtype in policy.castable and tensor.device.type == device_type

    def dtypes_of(*names: str) -> set[torch.dtype]:
        return {t.dtype for name in names for t in tensors_in(values[name]) if is_castable(t)}

    def cast(dtype: torch.dtype, tensor: Tensor) -> Tensor:
        if not is_castable(tensor):
            return tensor
        return cached_cast(tensor, dtype) if dtype == lower else tensor.to(dtype)

    is_chosen = any(values[name] is not None for name in policy.unless_given)
    arrived = dtypes_of(policy.output) if policy.output and not is_chosen else set()
    promoted = dtypes_of(*(name for name, how in policy.casts.items() if how == "promote"))
    dtypes = {
        "fp32": torch.float32,
        "lower_precision": lower,
        "promote": promoted.pop() if len(promoted) == 1 else torch.float32,
    }
    with without_keys(autocast_key(device)):
        for name, how in policy.casts.items():
            values[name] = map_tensors(partial(cast, dtypes[how]), values[name])
        results = op.unpack(op.call(values))
        for index, result in enumerate(op.returns):
            if arrived and result.name in policy.restored:
                results[index] = map_tensors(partial(cast, next(iter(arrived))), results[index])
    return op.pack(results)
