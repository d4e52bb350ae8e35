"""The vmap rule of every op: fold the batch into a dim where the rules allow it, or else loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..errors import failure
from ..mutation.overlap import check_overlap
from ..op import Kernel, Op, Values
from ..private.transforms import LegacyVmapLevel, VmapLevel
from ..values import by_label, map_tensors, tensors_in
from .folding import Batched, BatchedResults, Fold, into_batch_dims


@dataclass(frozen=True)
class Batching:
    """How an op takes a batch. With no folds and no `...`, it is called for each sample."""

    folds: Sequence[Fold] = ()
    core_ranks: Mapping[str, int] = field(default_factory=dict)  # the dims after each `...`
    is_dynamic: bool = False
    is_random: bool = False
    call_sample: Callable[[Op, Values], object] = Op.call


def vmap_kernel(op: Op, batching: Batching, is_legacy: bool = False) -> Kernel:
    """The legacy vmap is behind `vectorize=True`."""

    def kernel(*args: object, **kwargs: object) -> object:
        given = op.gather(args, kwargs)
        vmap = LegacyVmapLevel(by_label(given, given).values()) if is_legacy else VmapLevel()
        with vmap.below():
            values = {name: _unwrap(vmap, value) for name, value in given.items()}
            batched = {name for name, value in values.items() if _is_batched(value)}
            if not batched and not batching.is_random:
                return op.call(given)
            _check_can_batch(op, batching, vmap, values)
            found = _in_one_call(op, batching, vmap.size, values, batched)
            if found is None:
                call_sample = Op.call if is_legacy else batching.call_sample
                found = _loop(op, int(vmap.size), values, batched, call_sample)
        return op.with_mutated([_wrap(vmap, value, dim) for value, dim in found], given)

    return kernel


def _unwrap(vmap: VmapLevel, value: object) -> object:
    def unwrap(tensor: Tensor) -> Tensor | Batched:
        plain, dim = vmap.unwrap(tensor)
        return plain if dim is None else Batched(plain.movedim(dim, 0) if dim else plain)

    return map_tensors(unwrap, value)


def _wrap(vmap: VmapLevel, value: object, dim: int) -> object:
    return map_tensors(lambda tensor: vmap.wrap(tensor, dim), value)


def _is_batched(value: object) -> bool:
    return any(map(_is_batched, value)) if isinstance(value, list) else isinstance(value, Batched)


def _check_can_batch(op: Op, batching: Batching, vmap: VmapLevel, values: Values) -> None:
    if batching.is_dynamic:
        raise failure(op, "vmap can't stack results of a data-dependent length")
    if batching.is_random and vmap.randomness != "different":
        raise RuntimeError(f"{op.name} is random: vmap needs randomness='different'")
    for name in op.mutated:
        if tensors_in(values[name]):
            raise failure(op, f"{name} is mutated, so vmap must batch it too")
    if op.mutated:  # a call on one sample can't see that it overlaps another
        check_overlap(op, {name: _whole_batch(value) for name, value in values.items()})


def _whole_batch(value: object) -> object:
    if isinstance(value, list):
        return [*map(_whole_batch, value)]
    return value.tensor if isinstance(value, Batched) else value


def _in_one_call(
    op: Op, batching: Batching, size: int, values: Values, batched: set[str]
) -> BatchedResults | None:
    if not batched:
        return None
    if batched <= batching.core_ranks.keys():
        found = into_batch_dims(op, batching.core_ranks, values)
        if found is not None:
            return found
    for fold in batching.folds:
        if batched <= fold.inputs.keys() and (found := fold.run(op, size, values)) is not None:
            return found
    return None


def _loop(
    op: Op, size: int, values: Values, batched: set[str], call: Callable[[Op, Values], object]
) -> BatchedResults:
    # A batch of 0 still needs shapes, dtypes and a graph, so one sample of zeros runs.
    count = max(size, 1)
    columns = [_samples(value, count, bool(op.mutated)) for value in values.values()]
    rows = [{n: column[i] for n, column in zip(values, columns, strict=True)} for i in range(count)]
    results = zip(*(op.unpack(call(op, row)) for row in rows), strict=True)
    return [
        (None if result.is_mutated and result.source in batched else _stack(op, samples, size), 0)
        for result, samples in zip(op.returns, results, strict=True)
    ]


def _samples(value: object, count: int, is_written: bool) -> Sequence[object]:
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


def _stack(op: Op, samples: Sequence[object], size: int) -> object:
    first = samples[0]
    if isinstance(first, Tensor):
        alike = [tensor for tensor in tensors_in(samples) if tensor.shape == first.shape]
        if len(alike) == len(samples):
            return torch.stack(alike) if size else first.unsqueeze(0)[:0]
    elif isinstance(first, list):
        lists = [one for one in samples if isinstance(one, list) and len(one) == len(first)]
        if len(lists) == len(samples):
            return [_stack(op, items, size) for items in zip(*lists, strict=True)]
    elif all(sample == first for sample in samples):
        return first
    raise failure(op, "vmap can't stack results that differ in shape, or plain values")


def decomposing_kernel(op: Op) -> Kernel:
    """vmap sees through a composite, to the ops inside it."""
    return lambda *args, **kwargs: op.overload.decompose(*args, **kwargs)
