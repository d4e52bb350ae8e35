"""The tensors inside arguments and results. One in a list goes by a label, such as `xs[2]`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

LISTS = (list, tuple)
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
Tensors = dict[str, Tensor]  # by label


def labelled(name: str, value: object) -> Iterator[tuple[str, Tensor]]:
    """A tensor, or each one in a list, with its label."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, LISTS):
        for index, item in enumerate(value):
            if isinstance(item, Tensor):
                yield f"{name}[{index}]", item


def by_label(values: Mapping[str, object], names: Iterable[str]) -> Tensors:
    return dict([pair for name in names for pair in labelled(name, values[name])])


def name_of(label: str) -> str:
    return label.partition("[")[0]


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [item for item in value if isinstance(item, Tensor)] if isinstance(value, LISTS) else []


def map_tensors(change: Callable[[Tensor], object], value: object) -> Any:
    if isinstance(value, LISTS):
        return [map_tensors(change, item) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def new_list(value: object) -> object:
    """A list that shares nothing with this one, other than its tensors and numbers."""
    return list(map(new_list, value)) if isinstance(value, LISTS) else value


def map_labelled(change: Callable[[str, Tensor], object], name: str, value: object) -> Any:
    if isinstance(value, LISTS):
        return [map_labelled(change, f"{name}[{i}]", item) for i, item in enumerate(value)]
    return change(name, value) if isinstance(value, Tensor) else value


def replaced(values: Mapping[str, object], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """`values` by name, with other tensors for some labels."""
    return {
        name: [tensors.get(f"{name}[{index}]", item) for index, item in enumerate(value)]
        if isinstance(value, list)
        else tensors.get(name, value)
        for name, value in values.items()
    }


def show(value: object) -> str:
    """A value as messages have it."""
    if isinstance(value, Tensor):
        return show_tensor(value.dtype, value.shape)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, LISTS):
        return f"[{', '.join(map(show, value))}]"
    return f"'{value}'" if isinstance(value, str) else str(value)


def show_tensor(dtype: torch.dtype, shape: Sequence[object]) -> str:
    return show(dtype) + (show(shape) if len(shape) else "[()]")
