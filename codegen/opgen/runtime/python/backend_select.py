"""Kernels for BackendSelect, the last dispatch key before a device's own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import private, private_extras
from .description import Op
from .kernels import raise_if_out_of_memory
from .results import own

_EXPLICIT = "CompositeExplicitAutograd"
# A stable binary can raise only RuntimeError, so these are known by their first words.
_ERRORS = {
    "not implemented: ": NotImplementedError,
    "out of memory: ": torch.OutOfMemoryError,
    "out of range: ": IndexError,
}


def device_kernel(op: Op) -> Callable[..., Any]:
    """Without a tensor to dispatch on, the device argument picks the kernel."""

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        keys = private_extras.keys_after_backend_select(keys) or _device_keys(op, args, kwargs)
        return private_extras.redispatcher(op.overload)(keys, *args, **kwargs)

    return kernel


def _device_keys(op: Op, args: Any, kwargs: Any) -> Any:
    values = op.gather(args, kwargs)
    devices = (values[parameter.name] for parameter in op.arguments if parameter.base == "Device")
    return private_extras.device_keys(torch.device(next(filter(None, devices), "cpu")))


def stable_kernel(op: Op, cpp_keys: Sequence[str]) -> Callable[..., Any]:
    """Does round a C++ kernel what the stable C interface has no way to."""
    routes: dict[int, tuple[Any, str]] = {}
    redispatch = private_extras.redispatcher(op.overload)
    may_return_shared = not op.is_structured and not all(r.is_mutated for r in op.returns)

    def route(keys: Any) -> tuple[Any, str]:
        backend = private.first_key(keys)
        return keys, backend if private.has_kernel(op.name, backend) else _EXPLICIT

    def run(keys: Any, args: Any, kwargs: Any) -> Any:
        try:
            if not may_return_shared:
                return redispatch(keys, *args, **kwargs)
            results = op.unpack(redispatch(keys, *args, **kwargs))
        except (MemoryError, RuntimeError) as error:
            for prefix, kind in _ERRORS.items():
                if str(error).startswith(prefix):
                    raise kind(str(error).removeprefix(prefix)) from None
            raise_if_out_of_memory(error)
            raise
        if not op.mutated:
            own(results, [*args, *kwargs.values()])
            return op.pack(results)
        values = op.gather(args, kwargs)
        for index, result in enumerate(op.returns):
            if result.is_mutated and values[result.source] is not None:
                results[index] = None
        own(results, list(values.values()))
        return op.with_mutated(results, values)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (found := routes.get(number := keys.raw_repr())) is None:
            if rest := private_extras.keys_after_backend_select(keys):
                found = routes[number] = route(rest)
            else:
                found = route(_device_keys(op, args, kwargs))
        rest, key = found
        if key not in cpp_keys:
            return redispatch(rest, *args, **kwargs)
        if key in op.nondeterministic:
            op.nondeterministic.alert()
        with private.as_in_plain_code(), private.without_autocast(), private.without_autograd():
            return run(rest, args, kwargs)

    def prepare(keys: Any, _arguments: Any) -> Callable[..., Any] | None:
        """For the shortcut, whose routes hold for one state of autocast."""
        key = route(keys)[1]
        is_simple = key in cpp_keys and key not in op.nondeterministic
        if (
            not is_simple
            or private.is_any_autocast_enabled()
            or any(p.is_keyword_only for p in op.arguments)
        ):
            return None

        def run_below_autograd(args: Any) -> Any:
            with private.without_autograd():
                return run(keys, args, {})

        def run_and_forget_writes(args: Any) -> Any:
            """Cheaper than the guard, which only keeps writes to this result from counting."""
            return private_extras.without_version(run(keys, args, {}))

        is_simple = op.is_structured and len(op.returns) == 1
        return run_and_forget_writes if is_simple else run_below_autograd

    kernel.prepare = prepare  # type: ignore[attr-defined]
    return kernel
