"""Chooses, for each dim of a mesh, the split of a call that moves the least data."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ..calls.layouts import arranged
from ..loading.library import Library
from ..op import Op, Values
from ..private.dtensor import StridedShard, strides_mean_order, with_strides_meaning_order
from ..shapes import Arrangement
from ..values import by_label, name_of
from . import dtensor
from .splits import Split, splits_of


@dataclass(frozen=True)
class _Option:
    split: Split
    strided: StridedShard | None = None  # such a placement, of FSDP or of a view, in place of Shard

    def placement(self, label: str) -> Placement:
        if (dim := self.split.dims.get(label)) is None:
            return Partial() if label in self.split.sums else Replicate()
        if self.strided is None:
            return Shard(dim)
        return StridedShard(dim, split_factor=self.strided.split_factor)


_WHOLE = _Option(Split("", 0, {}, [], "", {}))
_Choice = dict[str, _Option]  # by item, or under "" for the whole call


def register(library: Library) -> None:
    dtensor.register(library, partial(_Sharding, library))


def _item_of(label: str) -> str:
    return label.removeprefix(name_of(label))


def _is_strided(placements: Iterable[Placement]) -> bool:
    return any(isinstance(placement, StridedShard) for placement in placements)


def _for(item: str, choice: _Choice) -> _Option:
    return choice.get(item) or choice.get("", _WHOLE)


class _Sharding(dtensor.Placing):
    def __init__(self, library: Library, op: Op, values: Values) -> None:
        super().__init__(op, values)
        self.labels: dict[str, list[str]] = defaultdict(list)  # of the DTensors, by item
        plain = by_label(values, values).keys() - self.tensors.keys()
        for label in self.tensors:
            self.labels[_item_of(label)].append(label)
        self.splits: dict[str, list[Split]] = defaultdict(list)  # by item
        splitting = library.splitting.get(op)
        for split in splits_of(splitting, op, values) if splitting else ():
            if plain.isdisjoint(split.dims):
                self.splits[split.item].append(split)
        self.chosen = [self._choose(mesh_dim, True) for mesh_dim in range(self.mesh.ndim)]
        # A strided shard has its meaning only beside the tensor's other placements, and that
        # meaning is one of two. So such shards stay only if none moves, and all mean the same.
        strided = [label for label in self.tensors if _is_strided(self.placements(label))]
        moves = any(self.placements(label) != self.tensors[label].placements for label in strided)
        meanings = {strides_mean_order(self.tensors[label]) for label in strided}
        if moves or len(meanings) > 1:
            self.chosen = [self._choose(mesh_dim, False) for mesh_dim in range(self.mesh.ndim)]
        self.strides_mean_order = any(meanings)

    def _choose(self, mesh_dim: int, may_stride: bool) -> _Choice:
        """One split of the whole call, or else one for each item of its lists."""

        def options(item: str) -> Iterator[_Option]:
            for split in self.splits[item]:
                yield _Option(split)
                first = self.tensors[next(iter(split.dims))].placements[mesh_dim]
                if may_stride and isinstance(first, StridedShard):
                    yield _Option(split, first)

        def cost(choice: _Choice) -> tuple[int, int]:
            items = self.labels.items()
            costs = [self._cost(mesh_dim, labels, _for(item, choice)) for item, labels in items]
            return sum(moved for moved, _ in costs), sum(size for _, size in costs)

        by_item = {
            item: min([_WHOLE, *options(item)], key=partial(self._cost, mesh_dim, labels))
            for item, labels in self.labels.items()
            if item
        }
        return min([{}, by_item, *({"": option} for option in options(""))], key=cost)

    def _cost(self, mesh_dim: int, labels: Iterable[str], option: _Option) -> tuple[int, int]:
        """How many mutated tensors would have to move, and how many bytes."""
        mutated = size = 0
        for label in labels:
            tensor = self.tensors[label]
            if (placement := tensor.placements[mesh_dim]) != option.placement(label):
                mutated += name_of(label) in self.op.mutated
                # To shard what every rank has is free. Nothing else is, even if it is empty.
                size += 0 if placement.is_replicate() else 1 + tensor.numel() * tensor.itemsize
        return mutated, size

    def placements(self, label: str) -> tuple[Placement, ...]:
        return tuple(_for(_item_of(label), choice).placement(label) for choice in self.chosen)

    def to_global(self, label: str, local: torch.Tensor) -> torch.Tensor:
        """A small shard hides its layout, so that comes from the rules, the same on every rank."""
        options = (_for(_item_of(label), choice) for choice in self.chosen)
        if not (splits := [option.split for option in options if option is not _WHOLE]):
            return super().to_global(label, local)
        shape = list(local.shape)
        for split in (split for split in splits if label in split.dims):
            shape[split.dims[label]] = split.size
        order = list(splits[0].orders.get(label) or range(local.dim()))
        if self.op.parameters[name_of(label)].is_padded:  # which each shard is in its own way
            local = arranged(local, Arrangement(order))
        stride = tuple(
            math.prod(torch.sym_max(shape[inner], 1) for inner in order[order.index(dim) + 1 :])
            for dim in range(local.dim())
        )
        placements, size = self.placements(label), torch.Size(shape)
        result = DTensor.from_local(local, self.mesh, placements, shape=size, stride=stride)  # type: ignore[arg-type]
        if _is_strided(placements):
            return with_strides_meaning_order(result, self.strides_mean_order)
        return result
