"""Tensors inside arguments, sizes that may be symbolic, and how both show in messages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from . import private

LISTS = (list, tuple)


def labelled(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """A tensor, or each one in a list, with the name that a message gives it."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, LISTS):
        for index, item in enumerate(value):
            if isinstance(item, torch.Tensor):
                yield f"{name}[{index}]", item


def by_label(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, torch.Tensor]:
    return dict([pair for name in names for pair in labelled(name, values[name])])


def name_of(label: str) -> str:
    return label.partition("[")[0]


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [t for t in value if isinstance(t, torch.Tensor)] if isinstance(value, LISTS) else []


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, LISTS):
        return [map_tensors(change, item) for item in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def laid_out(tensor: torch.Tensor, order: Sequence[int] = ()) -> torch.Tensor:
    """Dense, with its dims in memory in that order. It is the same tensor if that is so already."""
    if not order:
        return tensor.contiguous()
    view = tensor.permute(*order)
    return tensor if view.is_contiguous() else view.contiguous().movedim(sorted(order), order)  # type: ignore[call-overload]


def holds(condition: Any) -> bool:
    """Unlike a branch, this also takes a data-dependent size: it becomes a check at run time."""
    return condition if isinstance(condition, bool) else private.decide("expect_true", condition)


def may_hold(condition: Any) -> bool:
    return condition if isinstance(condition, bool) else private.decide("guard_or_true", condition)


def is_known(condition: Any) -> bool:
    return condition if isinstance(condition, bool) else private.decide("guard_or_false", condition)


def stretches(size: Any, other: Any) -> bool:
    """Whether a size is 1. ONNX export leaves that open, so `other` must then need it to be."""
    is_one = is_known(size == 1)
    return is_one or (
        private.example_of(size) == 1 != private.example_of(other) and holds(size == 1)
    )


def equal(a: Sequence[Any], b: Sequence[Any]) -> Any:
    same = len(a) == len(b)
    for x, y in zip(a, b, strict=False):
        same = (x == y) & same
    return same


def show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return show_tensor(value.dtype, value.shape)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, LISTS):
        return f"[{', '.join(map(show, value))}]"
    return f"'{value}'" if isinstance(value, str) else str(value)


def show_tensor(dtype: torch.dtype | None, shape: Sequence[Any]) -> str:
    return show(dtype) + (show(shape) if len(shape) else "[()]")
