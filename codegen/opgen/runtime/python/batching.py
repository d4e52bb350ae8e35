"""The vmap rule of every op: fold the batch into a dim where the rules allow it, or else loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .description import Op
from .overlap import check_overlap
from .private import LegacyVmapLevel, VmapLevel
from .values import map_tensors, tensors_in


@dataclass(frozen=True)
class Batched:
    tensor: torch.Tensor  # with the batch first


def vmap_kernel(op: Op, is_legacy: bool = False, call: Any = Op.call) -> Callable[..., Any]:
    """The legacy vmap is behind `vectorize=True`. `call` runs one sample of a loop."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = op.gather(args, kwargs)
        tensors = (tensor for value in given.values() for tensor in tensors_in(value))
        vmap = LegacyVmapLevel(tensors) if is_legacy else VmapLevel()
        with vmap.below():
            values = {name: _unwrap(vmap, value) for name, value in given.items()}
            batched = {name for name, value in values.items() if _is_batched(value)}
            if not batched and not op.is_random:
                return op.call(given)
            _check_can_batch(op, vmap, values)
            results, dims = _run(op, vmap.size, values, batched, call)
        wrapped = [_wrap(vmap, value, dim) for value, dim in zip(results, dims, strict=True)]
        return op.with_mutated(wrapped, given)

    return kernel


def _unwrap(vmap: VmapLevel, value: Any) -> Any:
    def unwrap(tensor: torch.Tensor) -> torch.Tensor | Batched:
        plain, dim = vmap.unwrap(tensor)
        return plain if dim is None else Batched(plain.movedim(dim, 0) if dim else plain)

    return map_tensors(unwrap, value)


def _wrap(vmap: VmapLevel, value: Any, dim: int) -> Any:
    return map_tensors(lambda tensor: vmap.wrap(tensor, dim), value)


def _is_batched(value: Any) -> bool:
    return any(map(_is_batched, value)) if isinstance(value, list) else isinstance(value, Batched)


def _check_can_batch(op: Op, vmap: VmapLevel, values: dict[str, Any]) -> None:
    if op.is_dynamic:
        raise RuntimeError(f"{op.name}: vmap can't stack results of a data-dependent length")
    if op.is_random and vmap.randomness != "different":
        raise RuntimeError(f"{op.name} is random: vmap needs randomness='different'")
    for name in op.mutated:
        if tensors_in(values[name]):
            raise RuntimeError(f"{op.name}: {name} is mutated, so vmap must batch it too")
    if op.mutated:  # a call on one sample can't see that it overlaps another
        check_overlap(op, {name: _whole_batch(value) for name, value in values.items()})


def _whole_batch(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_whole_batch, value)]
    return value.tensor if isinstance(value, Batched) else value


def _run(
    op: Op, size: int, values: dict[str, Any], batched: set[str], call: Any
) -> tuple[list[Any], list[int]]:
    if batched and batched <= op.core_ranks.keys() and (found := _broadcast(op, values)):
        return found
    for fold in op.folds:
        if batched and batched <= fold.inputs.keys() and (found := fold.run(op, size, values)):
            return found[0], found[1]
    return _loop(op, size, values, batched, call), [0] * len(op.returns)


def sample_shape(value: torch.Tensor | Batched) -> torch.Size:
    return value.tensor.shape[1:] if isinstance(value, Batched) else value.shape


# Where shapes are wrong, this declines, and the loop raises in terms of one sample.
def _broadcast(op: Op, values: dict[str, Any]) -> tuple[list[Any], list[int]] | None:
    present = [name for name in op.core_ranks if values[name] is not None]
    ranks = {name: len(sample_shape(values[name])) - op.core_ranks[name] for name in present}
    if min(ranks.values()) < 0:
        return None
    aligned = dict(values)
    for name, rank in ranks.items():
        if isinstance(values[name], Batched):
            aligned[name] = values[name].tensor
            for _ in range(max(ranks.values()) - rank):
                aligned[name] = aligned[name].unsqueeze(1)
            if op.axes and not op.axes.follow(aligned, name, 0, is_merged=False):
                return None
    return op.unpack(op.call(aligned)), [0] * len(op.returns)


def _loop(op: Op, size: int, values: dict[str, Any], batched: set[str], call: Any) -> list[Any]:
    # A batch of 0 still needs shapes, dtypes and a graph, so one sample of zeros runs.
    count = max(int(size), 1)
    columns = [_samples(value, count, bool(op.mutated)) for value in values.values()]
    rows = [{n: column[i] for n, column in zip(values, columns, strict=True)} for i in range(count)]
    results = zip(*(op.unpack(call(op, row)) for row in rows), strict=True)
    return [
        None if result.is_mutated and result.source in batched else _stack(op, samples, int(size))
        for result, samples in zip(op.returns, results, strict=True)
    ]


def _samples(value: Any, count: int, is_written: bool) -> Sequence[Any]:
    if isinstance(value, list) and _is_batched(value):
        columns = (_samples(item, count, is_written) for item in value)
        return [list(items) for items in zip(*columns, strict=True)]
    if not isinstance(value, Batched):
        return [value] * count
    tensor = value.tensor
    if tensor.shape[0] == 0:
        return [torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])[0]]
    # Autograd refuses writes to the base of `unbind`, whose backward is the cheaper.
    return [tensor[i] for i in range(count)] if is_written else tensor.unbind()


def _stack(op: Op, samples: Sequence[Any], size: int) -> Any:
    first = samples[0]
    if isinstance(first, torch.Tensor):
        if all(sample is not None and sample.shape == first.shape for sample in samples):
            return torch.stack(list(samples)) if size else first.unsqueeze(0)[:0]
    elif isinstance(first, list):
        if all(len(sample) == len(first) for sample in samples):
            return [_stack(op, items, size) for items in zip(*samples, strict=True)]
    elif all(sample == first for sample in samples):
        return first
    raise RuntimeError(f"{op.name}: vmap can't stack results that differ in shape, or plain values")


def decomposing_kernel(op: Op) -> Callable[..., Any]:
    """vmap sees through a composite, to the ops inside it."""
    return lambda *args, **kwargs: op.overload.decompose(*args, **kwargs)
