"""Tries the claim of `batchable: [...]`: an index of `...` gives the same alone as among others."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import torch

from opgen.model.project import Op
from opgen.spec.analysis.batching import core_ranks
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values

ADVICE = (
    "each index of `...` gave the same result alone: if that always holds, add"
    " `batchable: [...]`, so that vmap makes one call and DTensor keeps its shards"
)


def unclaimed(subject: Subject, samples: Samples) -> None:
    """Passes if the op could list `...` under `batchable`, and doesn't."""
    op = subject.op
    ranks = core_ranks(op.schema, op.rules)
    if op.has_own_autograd or op.batching.core_ranks or isinstance(ranks, str):
        raise NotApplicable
    check_each(samples, samples.brief(), partial(check_each_index, subject, ranks))


def check_each_index(subject: Subject, ranks: Mapping[str, int], values: Values) -> None:
    """`ranks` has the number of dims after each input's `...`."""
    tensors = {name: values[name] for name in ranks if values[name] is not None}
    starts = {name: tensor.dim() - ranks[name] for name, tensor in tensors.items()}
    batch = torch.broadcast_shapes(*(t.shape[: starts[name]] for name, t in tensors.items()))
    expanded = {name: t.expand([*batch, *t.shape[starts[name] :]]) for name, t in tensors.items()}
    shifted = {dim: axes_without(subject.op, values, expanded, dim) for dim in range(len(batch))}
    free = {dim: axes for dim, axes in shifted.items() if axes is not None and batch[dim] > 1}
    if not free:
        raise NotApplicable
    subject.log.stage(None)
    results = {name: t for name, t in subject.run(values).items() if t is not None}
    for dim, axes in free.items():
        for index in (0, batch[dim] - 1):
            part = {name: t.select(dim, index).contiguous() for name, t in expanded.items()}
            alone = Rounding(subject, subject.run, values | part | axes)
            among_others = {name: t.select(dim, index) for name, t in results.items()}
            context = (
                "`batchable` or `pointwise` says that the dims of `...` are independent, but"
                f" against a call on index {index} of dim {dim} alone"
            )
            assert_agrees(among_others, alone, context)


def axes_without(op: Op, values: Values, tensors: Values, dim: int) -> Values | None:
    """The arguments under `axes` once `dim` is gone, or None if the op works along it."""
    shifted: Values = {}
    for name, owner in op.rules.axes.items():
        if owner not in tensors:
            continue
        given = values[name]
        is_list = isinstance(given, list | tuple)
        listed = given if is_list else [given]
        axes = [axis % tensors[owner].dim() for axis in listed if axis is not None]
        if not axes or dim in axes:  # with no axis, an op usually works along all of them
            return None
        axes = [axis - 1 if axis > dim else axis for axis in axes]
        shifted[name] = axes if is_list else axes[0]
    return shifted
