"""Chooses, for each dim of a mesh, the split of a call that moves the least data."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from . import dtensor
from .description import Op
from .library import Library
from .splits import Split, splits_of
from .values import name_of

_WHOLE = Split("", 0, {}, [], "")


def register(library: Library) -> None:
    dtensor.register(library, _Sharding)


def _item_of(label: str) -> str:
    return label.removeprefix(name_of(label))


def _placement(split: Split, label: str) -> Any:
    if label in split.dims:
        return Shard(split.dims[label])
    return Partial() if label in split.sums else Replicate()


class _Sharding(dtensor.Placing):
    def __init__(self, op: Op, values: dict[str, Any]) -> None:
        super().__init__(op, values)
        self.labels: dict[str, list[str]] = defaultdict(list)  # of the DTensors, by item
        plain = {label for label, t in self.tensors.items() if not isinstance(t, DTensor)}
        for label in (label for label in self.tensors if label not in plain):
            self.labels[_item_of(label)].append(label)
        self.splits: dict[str, list[Split]] = defaultdict(list)  # by item
        for split in splits_of(op, values) if op.shardable else ():
            if plain.isdisjoint(split.dims):
                self.splits[split.item].append(split)
        self.chosen = [self._choose(mesh_dim) for mesh_dim in range(self.mesh.ndim)]

    def _choose(self, mesh_dim: int) -> dict[str, Split]:
        """One split of the whole call, or else one for each item of its lists."""
        by_item = {
            item: min([_WHOLE, *self.splits[item]], key=partial(self._cost, mesh_dim, labels))
            for item, labels in self.labels.items()
            if item
        }

        def cost(choice: dict[str, Split]) -> tuple[int, int]:
            items = self.labels.items()
            costs = [self._cost(mesh_dim, labels, _of(choice, item)) for item, labels in items]
            return sum(moved for moved, _ in costs), sum(size for _, size in costs)

        return min([{}, by_item, *({"": split} for split in self.splits[""])], key=cost)

    def _cost(self, mesh_dim: int, labels: Iterable[str], split: Split) -> tuple[int, int]:
        """How many mutated tensors would have to move, and how many bytes."""
        mutated = size = 0
        for label in labels:
            tensor = self.tensors[label]
            if (placement := tensor.placements[mesh_dim]) != _placement(split, label):
                mutated += name_of(label) in self.op.mutated
                # To shard what every rank has is free. Nothing else is, even if it is empty.
                size += 0 if placement.is_replicate() else 1 + tensor.numel() * tensor.itemsize
        return mutated, size

    def placements(self, label: str) -> tuple[Any, ...]:
        return tuple(_placement(_of(choice, _item_of(label)), label) for choice in self.chosen)

    def to_global(self, label: str, local: torch.Tensor) -> Any:
        shape = list(local.shape)
        for choice in self.chosen:
            if label in (split := _of(choice, _item_of(label))).dims:
                shape[split.dims[label]] = split.size
        order = list(range(local.dim()) if local.is_contiguous() else local.dim_order())
        stride: Any = tuple(
            math.prod(torch.sym_max(shape[inner], 1) for inner in order[order.index(dim) + 1 :])
            for dim in range(local.dim())
        )
        placements, size = self.placements(label), torch.Size(shape)
        return DTensor.from_local(local, self.mesh, placements, shape=size, stride=stride)


def _of(choice: dict[str, Split], item: str) -> Split:
    return choice.get(item) or choice.get("", _WHOLE)
