"""How a wrapper calls an op that is not on the fast path.

Each trip from the dispatcher into Python costs microseconds. So where the dispatcher would only go
through Autograd to a device, this takes those two steps itself.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch

from . import private
from .autograd import Recorder, recorder_for
from .description import Op, Parameter
from .memo import PLAIN_TENSORS, UNKNOWN, remember
from .values import LISTS, tensors_in

Kernel = Callable[..., Any]
# What runs the kernel, if only Autograd stands before it; and what does Autograd's work, if any.
_Route = tuple[Kernel | None, Recorder | None]
_EXPLICIT = "CompositeExplicitAutograd"

# What the dispatcher would hand to a kernel unchanged.
_EXACT_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": PLAIN_TENSORS, "int": (int,), "SymInt": (int,), "float": (float,), "bool": (bool,),
    "str": (str,), "Scalar": (int, float), "ScalarType": (torch.dtype,),
}  # fmt: skip


def with_shortcut(op: Op, dispatch: Kernel, kernels: Mapping[str, Any]) -> Kernel:
    """Both it and `dispatch` take all arguments by position. `kernels` are by dispatch key."""
    returns_tensors = all(result.base == "Tensor" for result in op.returns)
    if op.is_implicit or op.mutated or op.has_tensor_lists or not returns_tensors:
        return dispatch
    lists = [(index, p.length) for index, p in enumerate(op.arguments) if p.is_list]
    signature, is_single = op.signature, len(op.returns) == 1
    routes: dict[Any, _Route] = {}

    def call(*args: Any) -> Any:
        if private.is_call_watched():
            return dispatch(*args)
        if lists:
            args = with_new_lists(args, lists)
        try:
            key = private.is_any_autocast_enabled(), len(private.python_impls), signature(*args)
            route = routes.get(key)
        except UNKNOWN:
            return dispatch(*args)
        if route is None:
            remember(routes, key, route := _route(op, kernels, args, key[:2]))
        kernel, recorder = route
        if kernel is None:
            return dispatch(*args)
        returned = kernel(with_new_lists(args, lists) if lists and recorder else args)
        if recorder and torch.is_grad_enabled() and not private.is_autograd_excluded():
            recorder.record([*args, returned] if is_single else [*args, *returned])
        return returned

    return call


def with_new_lists(args: Any, lists: list[tuple[int, int]]) -> Any:
    args = list(args)
    for index, length in lists:
        if isinstance(args[index], LISTS):
            args[index] = list(args[index])
        elif type(args[index]) is int and length:
            args[index] = [args[index]] * length
    return args


def _is_exact(parameter: Parameter, value: Any) -> bool:
    if value is None or parameter.is_list != (type(value) is list):
        return value is None and parameter.is_optional
    items = value if parameter.is_list else [value]
    fits = all(item.bit_length() <= 62 for item in items if type(item) is int)
    return fits and all(type(item) in _EXACT_TYPES.get(parameter.base, ()) for item in items)


def keys_for(op: Op, args: Any, state: Any) -> tuple[Any, str]:
    if not (tensors := tensors_in(args)) or not all(map(_is_exact, op.arguments, args)):
        return None, ""
    return _device_kernel(op, private.key_number(tensors), tensors[0].device, state)


def _route(op: Op, kernels: Mapping[str, Any], args: Any, state: Any) -> _Route:
    (keys, key), tensors = keys_for(op, args, state), tensors_in(args)
    kernel: Any = key and (kernels.get(key) or kernels.get("BackendSelect"))
    if not hasattr(kernel, "prepare"):
        return None, None
    recorder = None
    if op.outputs and any(t.requires_grad and not t.is_inference() for t in tensors):
        recorder = recorder_for(op, [*args, *(None for _ in op.returns)])
    return kernel.prepare(keys, args), recorder


@cache
def _device_kernel(op: Op, number: int, device: torch.device, state: Any) -> tuple[Any, str]:
    """A call's keys below Autograd, and that of its kernel; none if another key has work to do."""
    keys = private.keys_below_autograd(number)
    first, name = private.first_key(keys), op.name.replace("::", "/")
    passed = ("Autograd", f"Autograd{first}", first, _EXPLICIT)
    is_replaced = any(f"{name}/{key}" in private.python_impls for key in passed)
    is_cast = state[0] and private.has_kernel(op.name, "AutocastCPU")
    if is_replaced or is_cast or first != private.key_of_device(device):
        return keys, ""
    return keys, first if private.has_kernel(op.name, first) else _EXPLICIT
