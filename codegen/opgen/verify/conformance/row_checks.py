"""Checks that a row's result owes nothing to the rest of its batch, or to the memory round it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from opgen.runtime.python.values import by_label, replaced
from opgen.verify.conformance.autodiff import with_gradients
from opgen.verify.conformance.compare import assert_agrees, differing, differing_bits
from opgen.verify.conformance.layouts import in_each_layout, with_other_padding
from opgen.verify.conformance.outcome import Inconclusive, NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.rows import Rows, data_tensors
from opgen.verify.conformance.search import as_refusal, check_each
from opgen.verify.sampling.plan import FEW_EDGES
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, all_tensors, changed, copied, is_floating
from opgen.verify.sampling.trial import Trial

_SMALLER_BATCHES = (1, 2, 3, 8, 16, 17, 64)
_LONG_BATCH = 130
_LONG_ROWS = (257, 2049, 8192)  # where a kernel may split a sum to fill the device


def isolated(subject: Subject, samples: Samples) -> None:
    checks = [
        partial(_among_nan_rows, subject, samples, dim) for dim in subject.op.batching.independent
    ]
    checks.append(partial(_in_nan_memory, subject))
    selected = [*samples.small[:4], *samples.at_edges(FEW_EDGES)]
    _check_those_that_apply(samples, ((selected, check) for check in checks))


def _check_those_that_apply(
    samples: Samples, checks: Iterable[tuple[Iterable[Sample], Callable[[Values], None]]]
) -> None:
    has_applied = False
    for selected, check in checks:
        with suppress(NotApplicable):
            check_each(samples, selected, check)
            has_applied = True
    if not has_applied:
        raise NotApplicable


def _among_nan_rows(subject: Subject, samples: Samples, dim: str, values: Values) -> None:
    rows = Rows(subject.op, dim, values)
    data = {n: t for n, t in data_tensors(samples.op, values).items() if n in rows.axes}
    if rows.count < 2 or not data:
        raise NotApplicable

    def run(given: Values) -> Values:
        return subject.compared(with_gradients(subject, given))

    with as_refusal(NotApplicable):
        clean = Rounding(subject, run, values)
    for row in (0, rows.count - 1):
        poisoned = {
            label: tensor.new_full(tensor.shape, math.nan) for label, tensor in data.items()
        }
        for label, tensor in poisoned.items():
            tensor.select(rows.axes[label], row).copy_(data[label].select(rows.axes[label], row))
        variant = replaced(changed(values, copied), poisoned)
        subject.log.stage(Trial(variant, other=values, has_gradients=True))
        with as_refusal(NotApplicable):
            found = run(variant)
        # Only that row is compared.
        actual = changed(clean.expected, lambda tensor: tensor.detach().clone())
        for label, axis in rows.axes_in(found).items():
            if label in actual and actual[label].shape == found[label].shape:
                actual[label].select(axis, row).copy_(found[label].detach().select(axis, row))
        others = f"all of {dim} but index {row} is NaN in {', '.join(data)}"
        assert_agrees(actual, clean, f"when {others}")


def _in_nan_memory(subject: Subject, values: Values) -> None:
    if not any(is_floating(tensor) and tensor.itemsize > 1 for tensor in all_tensors(values)):
        raise NotApplicable

    def check(variant: Values) -> None:
        among_zeros = changed(variant, with_other_padding)
        subject.log.stage(Trial(variant, other=among_zeros))
        with suppress(NotApplicable):
            with as_refusal(NotApplicable):  # which is for `strided` to report
                clean = Rounding(subject, subject.run, among_zeros)
            assert_agrees(subject.run(variant), clean, "when the memory round the inputs is NaN")

    in_each_layout(subject, values, check, math.nan)


def invariant(subject: Subject, samples: Samples) -> None:
    op = subject.op
    if not op.testing.is_batch_invariant:
        raise NotApplicable
    checks = (
        (
            chain(samples.brief(), samples.together, _long(samples, dim)),
            partial(_in_smaller_batches, subject, dim),
        )
        for dim in op.batching.independent
    )
    try:
        _check_those_that_apply(samples, checks)
    except NotApplicable:
        raise Inconclusive(
            "no smaller batch is a valid call: each result needs a rule with a `batchable` dim"
        ) from None


def _long(samples: Samples, dim: str) -> Iterator[Sample]:
    plain = samples.small[0]
    for other in sorted(plain.plan.sizes.keys() - {dim}) if dim in plain.plan.sizes else ():
        for length in _LONG_ROWS:
            sizes = {dim: _LONG_BATCH, other: length}
            if sample := samples.resized(plain, samples.capped(sizes)):
                yield sample


def _in_smaller_batches(subject: Subject, dim: str, values: Values) -> None:
    rows, inputs = Rows(subject.op, dim, values), by_label(values, values)
    whole = subject.compared(subject.run(values))
    spans = [(0, count) for count in _SMALLER_BATCHES if count < rows.count]
    has_compared = False
    for start, count in [*spans, (rows.count - 1, 1)] if spans else ():
        parts = {
            n: inputs[n].narrow(axis, start, count).contiguous() for n, axis in rows.axes.items()
        }
        smaller = replaced(values, parts)
        if not subject.accepts(smaller):
            continue
        subject.log.stage(Trial(smaller, other=None if start else values))
        found = subject.compared(subject.run(changed(smaller, copied)))
        for label, axis in rows.axes_in(whole).items():
            actual = found[label]
            expected, has_compared = whole[label].narrow(axis, start, count), True
            if (is_wrong := differing_bits(actual, expected)).any():
                batch = (
                    f"in a batch of {count} from index {start} of {dim}, against all {rows.count}"
                )
                raise differing(label, actual, expected, is_wrong).within(batch)
    if not has_compared:
        raise NotApplicable
