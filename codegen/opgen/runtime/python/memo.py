"""Remembers what was worked out for a call, for later calls that look the same.

An op's generated `signature` is a tuple of these keys, one for each argument.
"""

from typing import Any

import torch

from .values import LISTS

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
# What making or hashing a signature raises, for a value that can't be remembered.
UNKNOWN = (TypeError, RuntimeError)
_MOST_SIGNATURES = 1024
# For tensors of up to this many elements, a gradient costs less than finding that nobody wants it.
SMALL = 4096


def tensor_key(tensor: Any) -> Any:
    if type(tensor) not in PLAIN_TENSORS:
        return value_key(tensor)
    if not tensor.data_ptr():
        raise TypeError("it may be a wrapper, or lazily zero")
    return (
        tensor.device, tensor.dtype, tensor.shape, tensor.is_contiguous(), tensor.is_neg(),
        tensor.is_conj(), tensor.requires_grad and (True, tensor.is_inference()),
    )  # fmt: skip


def value_key(value: Any) -> Any:
    if isinstance(value, LISTS):
        return tuple(map(tensor_key, value))
    if isinstance(value, torch.Tensor | torch.SymFloat | torch.SymBool):
        raise TypeError("a subclass, or symbolic")
    return type(value), repr(value) if type(value) is float and not value else value  # -0.0


def type_key(value: Any) -> Any:
    """For a number that no rule reads. The dispatcher refuses an integer that is too large."""
    if isinstance(value, LISTS):
        return tuple(map(type_key, value))
    return type(value), type(value) is int and value.bit_length() > 62


def remember(memo: dict[Any, Any], signature: Any, value: Any) -> None:
    if len(memo) >= _MOST_SIGNATURES:
        memo.clear()
    memo[signature] = value
