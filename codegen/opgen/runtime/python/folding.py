"""How vmap makes one call of a batch, by folding it into a dim that is `batchable`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .batching import Batched, sample_shape
from .description import Op
from .values import may_hold


@dataclass(frozen=True)
class Fold:
    """Where a batchable dim stands in each input that has it, and in every result."""

    inputs: Mapping[str, int]
    results: Sequence[int]
    is_group: bool = False

    def run(self, op: Op, size: int, values: dict[str, Any]) -> tuple[list[Any], list[int]] | None:
        """Where shapes are wrong it declines, and the loop raises in terms of one sample."""
        folded = dict(values)
        length = None
        for name, position in self.inputs.items():
            if (value := values[name]) is None:
                continue
            shape = sample_shape(value)
            if not -len(shape) <= position < len(shape) + self.is_group:
                return None
            dim = position if position >= 0 else position + len(shape)
            tensor = value.tensor if isinstance(value, Batched) else value.expand(size, *shape)
            folded[name] = tensor.movedim(0, dim)
            if not self.is_group:
                length = shape[dim] if length is None else length
                if not may_hold(length == shape[dim]):
                    return None
                folded[name] = folded[name].flatten(dim, dim + 1)
            if op.axes and not op.axes.follow(folded, name, dim, is_merged=not self.is_group):
                return None
        results = op.unpack(op.call(folded))
        dims = list(self.results)
        for index, result in enumerate(results):
            if result is not None and not self.is_group:
                dims[index] %= result.dim()
                results[index] = result.unflatten(dims[index], (size, length))
        return results, dims
