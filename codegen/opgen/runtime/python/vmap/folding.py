"""How vmap makes one call of a batch: it becomes one more dim of `...`, or joins a `batchable` dim.

Where shapes are wrong, both ways decline, so that the loop raises in terms of one sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..op import Op, Values
from ..sizes import may_hold
from .axes import follow_axes

BatchedResults = list[tuple[object, int]]  # each with its batch dim


@dataclass(frozen=True)
class Batched:
    tensor: Tensor  # with the batch first

    @property
    def shape(self) -> Sequence[int]:
        """The shape of one sample."""
        return self.tensor.shape[1:]


def into_batch_dims(op: Op, core_ranks: Mapping[str, int], values: Values) -> BatchedResults | None:
    given = {n: value for n in core_ranks if isinstance(value := values[n], Tensor | Batched)}
    ranks = {name: len(value.shape) - core_ranks[name] for name, value in given.items()}
    if min(ranks.values()) < 0:
        return None
    aligned = dict(values)
    for name, value in given.items():
        if isinstance(value, Batched):
            tensor = value.tensor
            for _ in range(max(ranks.values()) - ranks[name]):
                tensor = tensor.unsqueeze(1)
            aligned[name] = tensor
            if not follow_axes(op, aligned, name, tensor.dim(), 0, is_merged=False):
                return None
    return [(result, 0) for result in op.unpack(op.call(aligned))]


@dataclass(frozen=True)
class Fold:
    """Where a batchable dim stands in each input that has it, and in every result."""

    inputs: Mapping[str, int]
    results: Sequence[int]
    is_group: bool = False

    def run(self, op: Op, size: int, values: Values) -> BatchedResults | None:
        folded = dict(values)
        length = None
        for name, position in self.inputs.items():
            if not isinstance(value := values[name], Tensor | Batched):
                continue
            shape = value.shape
            if not -len(shape) <= position < len(shape) + self.is_group:
                return None
            dim = position if position >= 0 else position + len(shape)
            tensor = value.tensor if isinstance(value, Batched) else value.expand(size, *shape)
            tensor = tensor.movedim(0, dim)
            if not self.is_group:
                length = shape[dim] if length is None else length
                if not may_hold(length == shape[dim]):
                    return None
                tensor = tensor.flatten(dim, dim + 1)
            folded[name] = tensor
            if not follow_axes(op, folded, name, tensor.dim(), dim, is_merged=not self.is_group):
                return None
        found: BatchedResults = []
        for result, dim in zip(op.unpack(op.call(folded)), self.results, strict=True):
            if result is None or self.is_group:
                found.append((result, dim))
            else:
                found.append((result.unflatten(dim, (size, length)), dim % result.dim()))
        return found
