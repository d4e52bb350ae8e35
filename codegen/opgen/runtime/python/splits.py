"""The ways in which one call can be cut into smaller ones, along dims that are `shardable`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from .call import Call
from .description import ANY, Form, Group, Op
from .values import LISTS, by_label, is_known, labelled, name_of

_BATCH = "..."


@dataclass(frozen=True)
class Split:
    name: str  # as in the rules
    size: Any
    dims: dict[str, int]  # where it is in each argument and result that has it, by label
    sums: list[str]  # the results that lack it
    item: str  # such as `[2]`, for a dim that only this item of the lists has
    orders: dict[str, Sequence[int]]  # of the dims in memory, for results that aren't contiguous


@dataclass(frozen=True)
class _Dim:
    name: str
    index: int = 0  # in a group; in `...`, from its end
    item: str = ""


def splits_of(op: Op, values: dict[str, Any]) -> list[Split]:
    """It raises if the call breaks a rule."""
    (call := _Naming(op, dict(values))).check()
    tensors, holders = by_label(values, values), defaultdict(list)
    for label, named in call.dims.items():
        for position, dim in enumerate(named):
            if dim and dim.name in op.shardable and call.spans(tensors.get(label), position, dim):
                is_shared = dim.name == _BATCH or dim.name in call.bound
                holders[replace(dim, item="") if is_shared else dim].append((label, position))
    returned = {result.name for result in op.returns}
    results = [label for label in call.dims if name_of(label) in returned]
    written, axes = list(by_label(values, op.mutated)), set(_axes(op, values))
    is_by_item = all("[" in label for label in (*results, *written))

    found = []
    for dim, places in holders.items():
        dims = dict(places)
        sums = [label for label in results if label.endswith(dim.item) and label not in dims]
        is_written_whole = any(label.endswith(dim.item) and label not in dims for label in written)
        if len(dims) < len(places) or not axes.isdisjoint(places) or is_written_whole:
            continue
        if (op.shardable[dim.name] or not sums) and (is_by_item or not dim.item):
            sizes = (tensors[label].shape[at] for label, at in places if label in tensors)
            found.append(Split(dim.name, next(sizes), dims, sums, dim.item, call.orders))
    return found


def _axes(op: Op, values: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """The dims that the op works along. With no axis given, that is usually all of them."""
    for argument, name in op.axes.tensors.items() if op.axes else ():
        given = values[argument]
        axes = given if isinstance(given, LISTS) else [] if given is None else [given]
        for label, tensor in labelled(name, values[name]):
            yield from (
                (label, axis % max(tensor.dim(), 1)) for axis in axes or range(tensor.dim())
            )


class _Naming(Call):
    """Runs the rules, and notes the name of each dim of each tensor.

    No rule computes with a shardable dim, so its name can pass through them in place of its size.
    """

    def __init__(self, op: Op, values: dict[str, Any]) -> None:
        super().__init__(op, values)
        self.dims: dict[str, list[_Dim | None]] = {}  # by label
        self.orders: dict[str, Sequence[int]] = {}

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if name not in self.op.shardable:
            return value
        if isinstance(value, LISTS):
            return [_Dim(name, index, self.suffix) for index in range(len(value))]
        return _Dim(name, item=self.suffix)

    def spans(self, tensor: Tensor | None, position: int, dim: _Dim) -> bool:
        """False where the tensor is broadcast."""
        if tensor is None or dim.name != _BATCH:
            return True
        return not is_known(tensor.shape[position] == 1) or is_known(self.batch[dim.index] == 1)

    def _fit(self, name: str, label: str, tensor: Tensor, form: Form, is_trial: bool) -> str:
        axes = [axis() if callable(axis) and self.conditions_hold else axis for axis in form.axes]
        sized = Form(form.dtype, [self._size(a) if isinstance(a, _Dim) else a for a in axes])
        if not (why := super()._fit(name, label, tensor, sized, is_trial)):
            self.dims[label] = self._named(axes, tensor.dim() - len(axes) + 1)
        return why

    def _size(self, dim: _Dim) -> Any:
        size = super().__getitem__(dim.name)
        return size[dim.index] if isinstance(size, LISTS) else size

    def _named(self, axes: Sequence[Any], batch_rank: int) -> list[_Dim | None]:
        dims: list[Any] = []
        for axis in axes:
            if axis is ...:
                dims += [_Dim(_BATCH, index) for index in range(-batch_rank, 0)]
            elif isinstance(axis, Group):
                dims += self[axis.name]
            else:
                dims.append(self[axis] if isinstance(axis, str) else axis)
        return [dim if isinstance(dim, _Dim) else ANY for dim in dims]

    def plan(self, name: str, form: Form, order: Sequence[int] = ()) -> None:
        self.plans[name] = None
        self.dims[name + self.suffix] = self._named(form.axes, len(self.batch))
        self.orders[name + self.suffix] = order

    def plan_as(self, name: str, plan: Any, like: str = "") -> None:
        self.plans[name] = None
        for label, model in labelled(like + self.suffix, self.values.get(like)):
            dims = self.dims.get(label, [])
            if label in self.batch_ranks:
                dims = self._named([...], len(self.batch)) + dims[self.batch_ranks[label] :]
            self.dims[made := name + label.removeprefix(like)] = dims
            keeps_strides = not self.op.parameters[like].arrives_contiguous
            if keeps_strides and not model.is_contiguous() and model.dim() == len(dims):
                self.orders[made] = sorted(range(len(dims)), key=model.stride, reverse=True)
