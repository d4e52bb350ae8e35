"""Checks that a kernel writes all of its results, and nothing else."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import torch

from opgen.runtime.python.values import by_label, labelled, replaced, tensors_in
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import Tensors
from opgen.verify.conformance.compare import differing, differing_bits
from opgen.verify.conformance.outcome import Failure, NotApplicable
from opgen.verify.conformance.search import as_refusal, check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.memory import fresh_memory_poisoned, fresh_memory_zeroed
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import (
    Subject,
    Values,
    changed,
    copied,
    is_floating,
    whole_storage,
    wide,
)
from opgen.verify.sampling.trial import Trial

INCOMING = "the gradient that comes in for "  # starts the label of one


def written(subject: Subject, samples: Samples) -> None:
    if not any(result.holds_tensors for result in subject.op.schema.fresh_returns):
        raise NotApplicable
    check_each(samples, samples.thorough(), lambda values: check_written(subject, values))


def check_written(subject: Subject, values: Values) -> None:
    names = [result.name for result in subject.op.schema.fresh_returns]
    names = [name for name in names if name not in subject.op.testing.unchecked]
    subject.log.stage(Trial(values, is_poisoned=True))
    with fresh_memory_zeroed():
        _zero_cached_blocks(subject, values)
        clean = subject.run(changed(values, copied))
    with fresh_memory_poisoned():
        poisoned = subject.run(changed(values, copied))
    for name in names:
        pairs = zip(labelled(name, poisoned[name]), tensors_in(clean[name]), strict=False)
        for (label, actual), expected in pairs:
            if actual.shape != expected.shape:
                continue
            is_wrong = _holds_poison(actual) & ~_holds_poison(expected)
            if is_wrong.any():
                context = f"{label} is left unwritten: in poisoned memory"
                raise differing(label, actual, expected, is_wrong).within(context)


def _holds_poison(tensor: torch.Tensor) -> torch.Tensor:
    if is_floating(tensor):
        return wide(tensor).isnan()
    if tensor.dtype is torch.bool:
        return tensor
    return wide(tensor).abs() > torch.iinfo(tensor.dtype).max * 0.75  # even with a sum added to it


def _zero_cached_blocks(subject: Subject, values: Values) -> None:
    """A GPU's allocator gives the blocks of these results, as they are left, to the next call."""
    if not any(tensor.is_cpu for value in values.values() for tensor in tensors_in(value)):
        results = subject.run(changed(values, copied))
        for result in subject.op.schema.fresh_returns:
            for tensor in tensors_in(results[result.name]):
                whole_storage(tensor).view(torch.uint8).zero_()


def mutation(subject: Subject, samples: Samples) -> None:
    if not _read_only(subject):
        raise NotApplicable

    def check(values: Values, requires_grad: bool = False) -> None:
        subject.log.stage(Trial(values, requires_grad=requires_grad, shows_inputs=True))
        copies, names = changed(values, copied), _read_only(subject)
        leaves = autodiff.leaves_of(autodiff.floating(copies, names)) if requires_grad else {}
        subject.run_in_place(replaced(copies, leaves))
        message = "the kernel changed {}, which is not a `Tensor!`"
        _assert_unchanged(by_label(values, names), by_label(copies, names), message)

    check_each(samples, samples.brief(), check)
    try:  # some kernels leave a gradient in an input that requires one
        with torch.no_grad():
            check_each(samples, samples.small, partial(check, requires_grad=True))
    except Failure as failure:
        failure.error.add_note("its inputs required grad")
        raise
    with suppress(NotApplicable):
        check_each(samples, samples.brief(), partial(check_backward_writes, subject))


def _read_only(subject: Subject) -> list[str]:
    return [one.name for one in subject.op.schema.tensor_arguments if not one.is_mutated]


def check_backward_writes(subject: Subject, values: Values) -> None:
    """The caller may still hold the inputs and results, and another node the same gradient."""
    op, copies = subject.op, changed(values, copied)
    leaves = autodiff.leaves_of(autodiff.floating(copies, autodiff.backward_inputs(op)))
    if not leaves:
        raise NotApplicable
    subject.log.stage(Trial(values, has_gradients=True, shows_inputs=True))
    with as_refusal(NotApplicable):  # an error is for `grad` to report
        results = subject.run_as_given(subject.with_mutated_copied(replaced(copies, leaves)))
        outputs = autodiff.differentiable_results(op, results)
        weights = autodiff.weights_like(outputs)
        held = by_label(copies, _read_only(subject))
        message = "where a gradient is needed, the kernel changed {}, which is not a `Tensor!`"
        _assert_unchanged(by_label(values, _read_only(subject)), held, message)
        held |= by_label(results, (name for name in results if name not in op.saved))
        held |= {INCOMING + label: weight for label, weight in weights.items()}
        before = changed(held, lambda tensor: tensor.detach().clone())
        autodiff.given_gradients(outputs, weights, leaves)
    _assert_unchanged(before, held, "the backward writes over {}, which others may still read")


def _assert_unchanged(before: Tensors, after: Tensors, message: str) -> None:
    for label, old in before.items():
        if (is_changed := differing_bits(after[label], old)).any():
            expected = differing(label, after[label], old, is_changed).expected
            raise Mismatch(message.format(label), expected)
