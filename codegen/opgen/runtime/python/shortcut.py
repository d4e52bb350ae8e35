"""How a wrapper calls an op that is not on the fast path.

Each trip from the dispatcher into Python costs microseconds. So for a plain call, this does the
Autograd kernel's work itself, and enters the dispatcher once, below it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import NoneType
from typing import Any

import torch

from . import private
from .autograd import record
from .description import Op, Parameter

# What the dispatcher would hand to a kernel unchanged.
_EXACT_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (torch.Tensor, torch.nn.Parameter), "int": (int,), "SymInt": (int,),
    "float": (float,), "bool": (bool,), "str": (str,), "Scalar": (int, float),
    "ScalarType": (torch.dtype,),
}  # fmt: skip


def with_shortcut(op: Op, dispatch: Callable[..., Any]) -> Callable[..., Any]:
    """Both functions take all of the op's arguments by position."""
    lists = [parameter for parameter in op.arguments if parameter.is_list]
    if op.is_implicit or op.mutated or any(parameter.base == "Tensor" for parameter in lists):
        return dispatch
    is_positional = not lists and not any(parameter.is_keyword_only for parameter in op.arguments)
    direct = private.function_of(op.overload) if is_positional else dispatch
    tensors = [index for index, parameter in enumerate(op.arguments) if parameter.base == "Tensor"]
    plain_types: set[tuple[type, ...]] = set()

    def call(*args: Any) -> Any:
        if (types := tuple(map(type, args))) not in plain_types:
            if not all(map(_is_exact, op.arguments, types)):
                return dispatch(*args)
            plain_types.add(types)
        if private.is_call_transformed():
            return dispatch(*args)
        needs_grad = False
        for index in tensors:
            if (tensor := args[index]) is not None:
                if not private.has_storage(tensor):  # it may wrap one that requires grad
                    return dispatch(*args)
                needs_grad = needs_grad or tensor.requires_grad
        needs_grad = needs_grad and torch.is_grad_enabled()
        if needs_grad and (lists or not private.is_autograd_first()):
            return dispatch(*args)
        with private.without_autograd():
            returned = direct(*args)
        if needs_grad:
            record(op, dict(zip(op.parameters, args, strict=False)), returned, op.outputs)
        return returned

    return call


def _is_exact(parameter: Parameter, given: type) -> bool:
    if given is NoneType:
        return parameter.is_optional
    return parameter.is_list or given in _EXACT_TYPES.get(parameter.base, ())
