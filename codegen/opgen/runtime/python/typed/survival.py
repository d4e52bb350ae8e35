"""Which torch functions give a result that still means what their first argument did."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

_COPIES = frozenset((
    "to", "cpu", "cuda", "type", "type_as", "float", "double", "half", "bfloat16", "clone",
    "detach", "contiguous", "pin_memory", "data",
    "empty_like", "module_load",  # with which a module replaces its parameters
))  # fmt: skip
# These keep the order of elements, so trailing dims that look the same are the same.
_RESHAPES = frozenset((
    "view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze",
    "expand", "expand_as", "broadcast_to", "repeat",
))  # fmt: skip
JOINS = frozenset(("cat", "concat", "concatenate", "stack"))
# Where the `dim` argument stands.
_ALONG_A_DIM = {
    **dict.fromkeys(JOINS, 1),
    **dict.fromkeys(("select", "narrow", "index_select", "unbind"), 1),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "tensor_split"), 2),
}


def survives(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    source: Tensor,
    trailing: int,
    result: Any,
) -> bool:
    batch = source.dim() - trailing
    if name in _COPIES:
        return True
    if name in _RESHAPES:
        is_alike = result.dim() >= trailing and result.dtype == source.dtype
        return bool(is_alike and result.shape[result.dim() - trailing :] == source.shape[batch:])
    if name == "__getitem__":
        return _leaves_whole(args[1], source.dim(), trailing)
    if name in _ALONG_A_DIM:
        place = _ALONG_A_DIM[name]
        dim = args[place] if len(args) > place else kwargs.get("dim", kwargs.get("axis", 0))
        if not isinstance(dim, int):
            return False
        added = 1 if name == "stack" else 0
        return (dim if dim >= 0 else dim + source.dim() + added) < batch + added
    return False


def _leaves_whole(index: Any, rank: int, trailing: int) -> bool:
    items = list(index) if isinstance(index, tuple) else [index]
    unnamed = rank - sum([_dims_taken(item) for item in items])
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)
    is_whole = []
    for item in items:
        if item is Ellipsis:
            is_whole += [True] * unnamed
        else:
            is_all = isinstance(item, slice) and item.start is item.stop is item.step is None
            is_whole.append(is_all)
    return all(is_whole[len(is_whole) - trailing :])


def _dims_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, int | slice):
        return 1
    indices = item if isinstance(item, Tensor) else torch.as_tensor(item)
    return indices.dim() if indices.dtype in (torch.bool, torch.uint8) else 1
