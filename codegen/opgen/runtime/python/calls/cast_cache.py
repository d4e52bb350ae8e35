"""Casts a weight once in an autocast block, as torch does. autocast.cpp has the same cache.

torch's own cache is out of Python's reach, and doesn't notice when a weight is updated.
"""

import threading
import weakref
from typing import NamedTuple

import torch
from torch import Tensor

from ..private.autocast import keep_until_autocast_ends
from ..private.autograd import has_transform, is_view, version_of
from ..private.jit import is_tracing


class _Cast(NamedTuple):
    weight: Tensor  # kept, so that no other tensor gets its id
    result: Tensor
    state: tuple[int, int, bool]


class _Casts(dict[tuple[int, torch.dtype], _Cast]):
    """A class of its own, since a plain dict has no weak references."""


class _Block(threading.local):
    casts: "weakref.ref[_Casts] | None" = None


_block = _Block()


def cached_cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if not _is_weight(tensor) or not _may_cache():
        return tensor.to(dtype)
    casts, key = _casts_of_block(), (id(tensor), dtype)
    if key not in casts or casts[key].state != _state(tensor, casts[key].result):
        result = tensor.to(dtype)
        casts[key] = _Cast(tensor, result, _state(tensor, result))
    return casts[key].result


def _is_weight(tensor: Tensor) -> bool:
    is_leaf = tensor.requires_grad and tensor.is_leaf and not is_view(tensor)
    return is_leaf and tensor.dtype == torch.float32 and not tensor.is_inference()


def _may_cache() -> bool:
    is_plain = not torch.is_inference_mode_enabled() and not has_transform()
    return is_plain and not is_tracing() and torch.is_autocast_cache_enabled()


def _state(weight: Tensor, result: Tensor) -> tuple[int, int, bool]:
    return version_of(weight), version_of(result), torch.is_grad_enabled()


def _casts_of_block() -> _Casts:
    casts = _block.casts() if _block.casts else None
    if casts is None:
        casts = _Casts()
        _block.casts = weakref.ref(casts)
        keep_until_autocast_ends(casts)
    return casts
