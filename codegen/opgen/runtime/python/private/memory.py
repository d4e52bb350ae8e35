"""Where a tensor's elements are, and what else holds them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .lookup import find

_C: Any = torch._C
has_storage: Callable[[Tensor], bool] = find("_has_storage")
_count_holders: Callable[[int], int] = find("_storage_Use_Count")


def is_own(value: object) -> bool:
    """Whether it is a plain tensor, in memory that no other holds and that isn't borrowed."""
    if type(value) is not Tensor or not has_storage(value):
        return False
    storage = value.untyped_storage()  # which is a second holder
    return _count_holders(storage._cdata) == 2 and storage.resizable()


def share_memory(a: Tensor, b: Tensor) -> bool:
    if not (has_storage(a) and has_storage(b)):
        return a is b
    return bool(_C._is_alias_of(a, b))


def storage_of(tensor: Tensor) -> int:
    """A number that is the same for tensors that share memory, also inside a transform."""
    plain = torch.func.debug_unwrap(tensor)
    return plain.untyped_storage()._cdata if has_storage(plain) else id(plain)


def place_of(tensor: Tensor) -> tuple[int, str] | None:
    """Where a tensor starts, unless it is empty. The offset is text, since it may be symbolic."""
    plain = torch.func.debug_unwrap(tensor)
    is_empty = isinstance(plain.numel(), int) and not plain.numel()
    return None if is_empty else (storage_of(plain), str(plain.storage_offset()))


def address_of(tensor: Tensor) -> int:
    return int(_C._data_address(tensor) + tensor.storage_offset() * tensor.element_size())


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()
