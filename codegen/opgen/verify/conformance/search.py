"""Runs a check over samples, and shrinks the first one that fails it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable

from opgen.verify.conformance.outcome import Failure, Inconclusive, NotApplicable, Skip
from opgen.verify.sampling.plan import EDGES
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Values

Check = Callable[[Values], object]
_SECONDS_TO_SHRINK = 20


def check_each(samples: Samples, selected: Iterable[Sample], check: Check) -> None:
    """A sample that the check can't judge, or doesn't apply to, counts only if none passes."""
    has_passed = False
    excuse: Exception = NotApplicable()
    for sample in selected:
        error = _try(samples, sample, check)
        if error is None:
            has_passed = True
        elif isinstance(error, Skip | Inconclusive):
            excuse = error
        elif not isinstance(error, NotApplicable):
            raise _shrunk(samples, Failure(error, sample), check)
    if not has_passed:
        raise excuse


def check_plain(samples: Samples, check: Check) -> None:
    """Run a check on the plain sample alone, if it is too slow to repeat."""
    error = _try(samples, samples.small[0], check)
    if isinstance(error, Inconclusive):
        raise error
    if error is not None:
        raise Failure(error, samples.small[0])


def _try(samples: Samples, sample: Sample, check: Check) -> Exception | None:
    samples.subject.announce(sample)
    try:
        check(sample.values)
    except Exception as error:
        return error
    return None


def _shrunk(samples: Samples, failure: Failure, check: Check) -> Failure:
    deadline = time.monotonic() + _SECONDS_TO_SHRINK

    def fails_at(name: str, size: int) -> bool:
        nonlocal failure
        before = failure.sample.plan.sizes
        sample = None
        with contextlib.suppress(RuntimeError):  # after a fault, a GPU refuses all work
            if time.monotonic() < deadline:
                sample = samples.resized(failure.sample, {name: size})
        if not sample or sample.is_empty != failure.sample.is_empty:
            return False
        if sum(sample.plan.sizes.values()) >= sum(before.values()):
            return False  # a condition has made it, or another size, grow
        error = _try(samples, sample, check)
        if error is None or type(error) is not type(failure.error):
            return False
        failure = Failure(error, sample)
        return True

    sizes = failure.sample.plan.sizes
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        passing = 0
        for size in sorted({2, 3, 4, *EDGES}):
            if size >= failure.sample.plan.sizes.get(name, 0) or fails_at(name, size):
                break
            passing = size
        while (failing := failure.sample.plan.sizes.get(name, 0)) > passing + 1:
            middle = (passing + failing) // 2
            if not fails_at(name, middle):
                passing = middle
    return failure
