"""What an op's `check` is written with. Round a C++ kernel, inputs.cpp makes the same checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType

import torch
from torch import Tensor

from ..errors import broken_rule, failure
from ..op import Op
from ..sizes import equal, holds, is_same, may_hold, stretches
from ..values import labelled, map_labelled, show


def check_arguments(op: Op, *values: object) -> torch.device:
    """Check what the schema alone asks for, and give the call's device."""
    first, device = "", None
    for parameter, value in zip(op.arguments, values, strict=True):
        name = parameter.name
        if parameter.length and isinstance(value, Sequence) and len(value) != parameter.length:
            raise failure(op, f"{name} must have {parameter.length} items, but got {show(value)}")
        if parameter.base != "Tensor":
            continue
        if value is None and not parameter.is_optional:
            raise failure(op, f"{name} must be a tensor, but got None")
        for label, tensor in labelled(name, value):
            if parameter.is_host_ok and tensor.is_cpu:
                continue
            if device is None:
                first, device = name, tensor.device
            elif tensor.device != device:
                where = f"the same device as {first}, {device}, but is on {tensor.device}"
                raise failure(op, f"{label} must be on {where}")
    return device or device_argument(op, values)


def device_argument(op: Op, values: Sequence[object]) -> torch.device:
    """The device of a call that has no tensor."""
    for parameter, value in zip(op.arguments, values, strict=True):
        if parameter.base == "Device" and isinstance(value, torch.device | str):
            return torch.device(value)
    return torch.device("cpu")


def wrong_rank(count: int, is_open: bool = False) -> str:
    return f"it must have {'at least ' if is_open else ''}{count} {'dim' if count == 1 else 'dims'}"


def wrong_dim(
    tensor: Tensor, start: int, sizes: Sequence[int], agrees: Callable[[bool], bool] = holds
) -> str:
    """What is wrong with the dims from `start` on, if anything."""
    for dim, size in enumerate(sizes, start):
        if not agrees(tensor.shape[dim] == size):
            return f"dim {dim % tensor.dim()} must be {size}"
    return ""


class Misfit(Exception):
    """Why a tensor doesn't have one of its rule's forms."""


class Alternatives:
    """Tries the forms of `A | B`, each in a `with` block that may raise Misfit."""

    def __init__(self) -> None:
        self.have_failed = False
        self._reasons: list[str] = []

    def __enter__(self) -> None:
        self._conditions: list[bool] = []

    def allow(self, condition: bool) -> bool:
        """A data-dependent size is held to a form only once all of that form fits."""
        self._conditions.append(condition)
        return may_hold(condition)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None:
            self.have_failed = not all(map(holds, self._conditions))
        elif isinstance(error, Misfit):
            self.have_failed = True
            self._reasons.append(str(error))
        return isinstance(error, Misfit)

    @property
    def reasons(self) -> str:
        return ", or ".join(dict.fromkeys(self._reasons))


def items_of(op: Op, lists: Mapping[str, Sequence[Tensor | None]]) -> Iterator[tuple[object, ...]]:
    """The index and the items of lists that go together. One that was None has None for each."""
    given = [name for name, items in lists.items() if items or not op.parameters[name].takes_none]
    count = len(lists[given[0]]) if given else 0
    for name in given:
        if len(lists[name]) != count:
            lengths = f"{given[0]}, {count}, but has {len(lists[name])}"
            raise failure(op, f"{name} must be as long as {lengths}")
    return zip(range(count), *(items or [None] * count for items in lists.values()), strict=True)


def joined(batch: Sequence[int], dims: Sequence[int]) -> list[int] | None:
    """The batch dims that both broadcast to, if there are any."""
    sizes = [*[1] * (len(dims) - len(batch)), *batch]
    for index, size in enumerate(dims, len(sizes) - len(dims)):
        if stretches(sizes[index], size):
            sizes[index] = size
        elif not stretches(size, sizes[index]) and not holds(size == sizes[index]):
            return None
    return sizes


def expanded(
    op: Op, name: str, value: object, batch: Sequence[int], core_rank: int | Mapping[str, int]
) -> object:
    """An argument with the whole batch. `core_rank` counts its other dims, if need be by label."""

    def expand(label: str, tensor: Tensor) -> Tensor:
        rank = core_rank if isinstance(core_rank, int) else core_rank.get(label)
        if rank is None:
            return tensor
        full = [*batch, *tensor.shape[tensor.dim() - rank :]]
        if not op.parameters[name].is_mutated:
            return tensor if is_same(full, tensor.shape) else tensor.expand(full)
        if not holds(equal(full, tensor.shape)):
            why = f"it is mutated, so it can't be broadcast to {show(full)}"
            raise broken_rule(op, label, tensor, why)
        return tensor

    return map_labelled(expand, name, value)
