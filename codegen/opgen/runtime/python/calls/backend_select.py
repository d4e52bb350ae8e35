"""Kernels for BackendSelect, the last dispatch key before a device's own."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..op import Kernel, Op
from ..private.autocast import is_any_autocast_enabled, without_autocast
from ..private.autograd import version_of
from ..private.dispatch import (
    AFTER_BACKEND_SELECT,
    Keys,
    as_in_plain_code,
    below_autograd,
    boxing_redispatcher,
    first_key,
    has_kernel,
    has_keys_turned_off,
    key_of_device,
    key_set,
)
from ..values import LISTS
from .checks import device_argument
from .determinism import alert_nondeterministic
from .kernels import raise_if_out_of_memory
from .results import alias, owned

# A stable binary can raise only RuntimeError, so these are known by their first words.
_ERRORS = {
    "not implemented: ": NotImplementedError,
    "out of memory: ": torch.OutOfMemoryError,
    "out of range: ": IndexError,
}


def device_kernel(op: Op) -> Kernel:
    """Without a tensor to dispatch on, the device argument picks the kernel."""

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        return op.redispatch(_keys_of_device(op, keys, args, kwargs), *args, **kwargs)

    return kernel


def _keys_of_device(
    op: Op, keys: Keys, args: Sequence[object], kwargs: Mapping[str, object]
) -> Keys:
    if first_key(rest := keys & AFTER_BACKEND_SELECT) != "Undefined":
        return rest
    return key_set(key_of_device(device_argument(op, op.in_order(op.gather(args, kwargs)))))


def mixed_kernel(op: Op, choosers: Mapping[str, Kernel], in_cpp: Kernel) -> Kernel:
    """For lists that have kernels in both languages, by dispatch key.

    Python chooses. If it comes to a C++ kernel, the binary finds the same one among its own.
    """

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        chooser = choosers.get(_key_of_kernel(op, _keys_of_device(op, keys, args, kwargs)))
        returned = chooser(*args, **kwargs) if chooser else NotImplemented
        return in_cpp(keys, *args, **kwargs) if returned is NotImplemented else returned

    return kernel


def stable_kernel(op: Op, is_structured: bool = False) -> Kernel:
    """Does round a C++ kernel what the stable C interface has no way to."""
    tensors = (one for one in op.arguments if one.base == "Tensor" and not one.is_host_ok)
    always_has_tensor = any(not one.is_optional and not one.is_list for one in tensors)
    redispatch = boxing_redispatcher(op.overload)  # the next kernel is in C++
    may_return_shared = not is_structured and not all(one.is_mutated for one in op.returns)

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        if always_has_tensor:
            keys &= AFTER_BACKEND_SELECT
        else:
            keys = _keys_of_device(op, keys, args, kwargs)
        if op.nondeterministic and _key_of_kernel(op, keys) in op.nondeterministic:
            alert_nondeterministic(op)
        try:
            if has_keys_turned_off() or is_any_autocast_enabled():
                with as_in_plain_code(), without_autocast(), below_autograd():
                    returned = redispatch(keys, *args, **kwargs)
            else:  # the C++ turns grad mode off itself
                returned = redispatch(keys, *args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            _raise_as_native(error)
            raise
        if not may_return_shared:
            return returned if op.mutated else _as_if_unwritten(returned)
        results = list(map(alias, op.unpack(returned)))
        del returned  # or its memory would seem to have another holder
        return _with_own_results(op, results, op.gather(args, kwargs))

    return kernel


def _as_if_unwritten(returned: object) -> object:
    """Filling a new result must not count as a write to it."""
    if isinstance(returned, Tensor):
        return returned.data if version_of(returned) else returned
    if isinstance(returned, LISTS):
        return type(returned)(map(_as_if_unwritten, returned))
    return returned


def _key_of_kernel(op: Op, keys: Keys) -> str:
    backend = first_key(keys)
    return backend if has_kernel(op.registered_name, backend) else "CompositeExplicitAutograd"


def _raise_as_native(error: Exception) -> None:
    for prefix, kind in _ERRORS.items():
        if str(error).startswith(prefix):
            raise kind(str(error).removeprefix(prefix)) from None
    raise_if_out_of_memory(error)


def _with_own_results(op: Op, results: list[object], values: Mapping[str, object]) -> object:
    for index, result in enumerate(op.returns):
        if result.is_mutated and values[result.source] is not None:
            results[index] = values[result.source]
        else:
            others = (*values.values(), *results[:index])
            results[index] = owned(results[index], *others, is_padded=result.is_padded)
    return op.pack(results)
