"""Checks the claim behind DTensor's sharding, in one process: parts of a call give parts of it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from opgen.runtime.python.values import by_label, replaced
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import (
    Subject,
    Values,
    changed,
    copied,
    first_line,
    is_floating,
    wide,
)


def sharding(subject: Subject, samples: Samples) -> None:
    if not subject.op.shardable:
        raise NotApplicable
    runtime = importlib.import_module(f"{subject.generated.__name__}._runtime.integrations.splits")
    splitting = subject.library.splitting[subject.description]

    def check(values: Values) -> None:
        if not (splits := runtime.splits_of(splitting, subject.description, values)):
            raise NotApplicable
        whole = Rounding(subject, lambda given: _tensors(subject.run(given)), values)
        for split in splits:
            half = (split.size + 1) // 2
            sizes = [half, split.size - half, 0]
            name = "..." if split.name == subject.op.rules.item_shape else split.name
            context = f"with {name} split into {sizes}"
            parts = _run_parts(subject, values, split, sizes, context)
            assert_agrees(_joined(parts, split), whole, f"{context}, against one call")

    check_each(samples, samples.brief(), check)


def _tensors(values: Values) -> Values:
    return by_label(values, values)


def _run_parts(
    subject: Subject, values: Values, split: Any, sizes: Sequence[int], context: str
) -> list[Values]:
    parts = []
    for index, size in enumerate(sizes):
        copies = changed(values, copied)
        shards = {
            label: tensor.split(list(sizes), split.dims[label])[index].contiguous()
            for label, tensor in _tensors(copies).items()
            if label in split.dims
        }
        try:
            parts.append(_tensors(subject.run(replaced(copies, shards))))
        except Exception as error:
            message = f"{context}, the part of {size} raises: {first_line(error)}"
            raise Mismatch(message) from error
    return parts


def _joined(parts: list[Values], split: Any) -> Values:
    """As DTensor reads them: sharded, a sum, or else the same on every rank."""
    joined = {}
    for label, first in parts[0].items():
        pieces = [part[label] for part in parts]
        if label in split.dims:
            joined[label] = torch.cat(pieces, split.dims[label])
        elif label in split.sums:
            terms = list(map(wide, pieces)) if is_floating(first) else pieces
            joined[label] = torch.stack(terms).sum(0).to(first.dtype)
        else:
            joined[label] = pieces[1]
    return joined
