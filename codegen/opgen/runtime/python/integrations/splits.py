"""The ways in which one call can be cut into smaller ones, along dims that are `shardable`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..op import Op, Values
from ..shapes import CONTIGUOUS, Arrangement
from ..sizes import is_known
from ..values import LISTS, by_label, labelled, name_of
from ..vmap.axes import axes_in

_BATCH = "..."


@dataclass(frozen=True)
class Split:
    name: str  # as in the rules
    size: int
    dims: dict[str, int]  # where it is in each argument and result that has it, by label
    sums: list[str]  # the results that lack it
    item: str  # such as `[2]`, for a dim that only this item of the lists has
    orders: dict[str, Sequence[int]]  # of the dims in memory, for results that aren't contiguous


@dataclass(frozen=True)
class _Dim:
    name: str
    index: int = 0  # in a group; in `...`, from its end
    item: str = ""


def named(name: str, size: object, index: int | None = None) -> _Dim | list[_Dim]:
    """What stands for a dim or a group in the rules. `index` is that of the item that binds it.

    No rule computes with a shardable dim, so its name can pass through them in place of its size.
    """
    item = "" if index is None else f"[{index}]"
    if isinstance(size, LISTS):
        return [_Dim(name, position, item) for position in range(len(size))]
    return _Dim(name, item=item)


class DimNames:
    """The name of each shardable dim of each tensor of a call. The op's printed code fills it."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.batch: Sequence[int] = ()
        self.dims: dict[str, list[_Dim | None]] = {}  # by label
        self.orders: dict[str, Sequence[int]] = {}
        self._batch_ranks: dict[str, int] = {}

    def argument(self, label: str, tensor: Tensor, axes: Sequence[object]) -> None:
        rank = tensor.dim() - len(axes) + 1
        self.dims[label] = _dims(axes, rank)
        if axes and axes[0] is ...:
            self._batch_ranks[label] = rank

    def result(
        self, label: str, axes: Sequence[object], arrangement: Arrangement = CONTIGUOUS
    ) -> None:
        self.dims[label], self.orders[label] = _dims(axes, len(self.batch)), arrangement.order

    def result_like(self, name: str, source: str, value: object) -> None:
        for label, model in labelled(source, value):
            dims = self.dims.get(label, [])
            if label in self._batch_ranks:
                dims = _dims([...], len(self.batch)) + dims[self._batch_ranks[label] :]
            self.dims[made := name + label.removeprefix(source)] = dims
            keeps_strides = not self.op.parameters[source].is_laid_out
            if keeps_strides and not model.is_contiguous() and model.dim() == len(dims):
                self.orders[made] = sorted(range(len(dims)), key=model.stride, reverse=True)

    def is_broadcast(self, tensor: Tensor | None, position: int, dim: _Dim) -> bool:
        if tensor is None or dim.name != _BATCH:
            return False
        return is_known(tensor.shape[position] == 1) and not is_known(self.batch[dim.index] == 1)


def _dims(axes: Sequence[object], batch_rank: int) -> list[_Dim | None]:
    dims: list[_Dim | None] = []
    for axis in axes:
        if axis is ...:
            dims += [_Dim(_BATCH, index) for index in range(-batch_rank, 0)]
        else:
            dims.append(axis if isinstance(axis, _Dim) else None)
    return dims


class Splitting(NamedTuple):
    may_sum: Mapping[str, bool]  # for each shardable dim, whether a result may lack it
    name_dims: Callable[..., DimNames]  # takes all arguments by position


def splits_of(splitting: Splitting, op: Op, values: Values) -> list[Split]:
    """This raises if the call breaks a rule."""
    may_sum, name_dims = splitting
    names = name_dims(*op.in_order(values))
    tensors, holders = by_label(values, values), defaultdict(list)
    for label, named_dims in names.dims.items():
        for position, dim in enumerate(named_dims):
            if (
                dim
                and dim.name in may_sum
                and not names.is_broadcast(tensors.get(label), position, dim)
            ):
                holders[dim].append((label, position))
    returned = {result.name for result in op.returns}
    results = [label for label in names.dims if name_of(label) in returned]
    written, axes = list(by_label(values, op.mutated)), set(_axes(op, values))
    is_by_item = all("[" in label for label in (*results, *written))

    found = []
    for dim, places in holders.items():
        dims = dict(places)
        sums = [label for label in results if label.endswith(dim.item) and label not in dims]
        is_written_whole = any(label.endswith(dim.item) and label not in dims for label in written)
        if len(dims) < len(places) or not axes.isdisjoint(places) or is_written_whole:
            continue
        if (may_sum[dim.name] or not sums) and (is_by_item or not dim.item):
            sizes = (tensors[label].shape[at] for label, at in places if label in tensors)
            found.append(Split(dim.name, next(sizes), dims, sums, dim.item, names.orders))
    return found


def _axes(op: Op, values: Values) -> Iterator[tuple[str, int]]:
    """The dims that the op works along. With no axis given, that is usually all of them."""
    for argument, name in op.axes.items():
        for label, tensor in labelled(name, values[name]):
            for axis in axes_in(values[argument]) or range(tensor.dim()):
                yield label, axis % max(tensor.dim(), 1)
