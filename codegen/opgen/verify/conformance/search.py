"""Runs a check over samples, and shrinks the first one that fails it."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator

import torch

from opgen.verify.conformance.outcome import (
    Failure,
    Inconclusive,
    Lacks,
    NotApplicable,
    Skip,
    message_of,
)
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.plan import EDGES
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values

Check = Callable[[Values], object]
_SECONDS_TO_SHRINK = 20
_NO_BACKWARD = re.compile(
    r"(not|n't) (\w+ )?(implement|support|differentiable)|unsupported|no (autograd|backward)", re.I
)


@contextlib.contextmanager
def as_refusal(kind: type[Exception]) -> Iterator[None]:
    """An op that raises has given no wrong result, unless its error is a fault on the device."""
    try:
        yield
    except (Mismatch, Lacks, Inconclusive, NotApplicable, Skip, torch.AcceleratorError):
        raise
    except Exception as error:
        raise kind(message_of(error)) from None


def may_lack(subject: Subject) -> contextlib.AbstractContextManager[None]:
    """Round the use of a feature that a generated op must have, and an `existing` one needn't."""
    return as_refusal(Lacks) if subject.op.is_existing else contextlib.nullcontext()


@contextlib.contextmanager
def may_lack_a_backward(subject: Subject) -> Iterator[None]:
    """Any other error of a backward pass is a fault, such as a gradient of the wrong shape."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NotImplementedError) or _NO_BACKWARD.search(str(error)):
            with may_lack(subject):
                raise
        raise


def check_each(samples: Samples, selected: Iterable[Sample], check: Check) -> None:
    """A sample that the check can't judge, or doesn't apply to, counts only if none passes.

    After one that is refused, the others are still tried, since they may give wrong results.
    """
    has_passed = False
    excuse: Exception = NotApplicable()
    lack = None
    for sample in selected:
        failure = _try(samples, sample, check)
        if failure is None:
            has_passed = True
        elif isinstance(failure.error, Lacks):
            lack = lack or failure.error
        elif isinstance(failure.error, Skip | Inconclusive):
            excuse = failure.error
        elif not isinstance(failure.error, NotApplicable):
            raise _shrunk(samples, failure, check)
    if lack or not has_passed:
        raise lack or excuse


def check_plain(samples: Samples, check: Check) -> None:
    """Run a check on the plain sample alone, if it is too slow to repeat."""
    check_one(samples, samples.small[0], check)


def check_one(samples: Samples, sample: Sample, check: Check) -> None:
    if failure := _try(samples, sample, check):
        is_verdict = isinstance(failure.error, Inconclusive | Lacks | NotApplicable | Skip)
        raise failure.error if is_verdict else failure


def _try(samples: Samples, sample: Sample, check: Check) -> Failure | None:
    sample.announce(samples.subject.log)
    try:
        check(sample.values)
    except Exception as error:
        return Failure(error, sample, samples.subject.log.trial)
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
        smaller = _try(samples, sample, check)
        if smaller is None or type(smaller.error) is not type(failure.error):
            return False
        failure = smaller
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
