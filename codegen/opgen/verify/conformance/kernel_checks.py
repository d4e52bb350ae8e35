"""Checks of what a kernel reads and writes."""

from __future__ import annotations

from functools import partial

import torch

from opgen.emit.cpp.kernels import unfilled_stub
from opgen.runtime.python.values import labelled, replaced, tensors_in
from opgen.verify.conformance.autodiff import floating, leaves_of, with_gradients
from opgen.verify.conformance.compare import assert_agrees, describe
from opgen.verify.conformance.layouts import in_each_layout, is_padding_intact, with_other_padding
from opgen.verify.conformance.outcome import Failure, NotApplicable
from opgen.verify.conformance.rounding import Rounding, wide
from opgen.verify.conformance.search import check_each, check_plain
from opgen.verify.sampling.memory import fresh_memory_poisoned, fresh_memory_zeroed
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import (
    Subject,
    Values,
    changed,
    copied,
    is_floating,
    whole_storage,
)

_NAN = float("nan")


def runs(subject: Subject, samples: Samples) -> None:
    op = subject.op
    kernel = next((op.kernel(d.key) for d in op.devices if d.type == samples.device.type), None)
    if kernel and (path := unfilled_stub(op, kernel, subject.root)):
        raise AssertionError(f"the {kernel.key} kernel is still a stub: fill in {path}")
    generators = torch.cuda if samples.device.type == "cuda" else torch

    def check(values: Values) -> None:
        before = generators.get_rng_state()
        subject.run(values)
        if samples.device.type != "cpu":
            torch.accelerator.synchronize()  # or a later call would get this one's error
        if not (op.is_random or op.is_implicit or torch.equal(generators.get_rng_state(), before)):
            raise AssertionError("it draws random numbers: add `tags: [nondeterministic_seeded]`")

    if subject.kernel:  # elsewhere another may stand in for it, so it must run at least here
        with subject.choosing(is_strict=True):
            check_plain(samples, check)
    check_each(samples, samples.thorough(), check)


def strided(subject: Subject, samples: Samples) -> None:
    if not subject.op.schema.tensor_arguments:
        raise NotApplicable

    def check(values: Values) -> None:
        dense = Rounding(subject, subject.run, values)
        in_each_layout(subject, values, partial(check_layout, dense), _NAN)

    def check_layout(oracle: Rounding, values: Values) -> None:
        if subject.op.is_random:  # its draws may follow the layout, but not what lies between
            oracle = Rounding(subject, subject.run, changed(values, with_other_padding))
        results = subject.run(values)
        assert_agrees(results, oracle, "against contiguous inputs")
        for name in (argument.name for argument in subject.op.schema.mutated):
            for label, tensor in labelled(name, results[name]):
                if not is_padding_intact(tensor, _NAN):
                    raise AssertionError(f"the kernel writes outside {label}")

    check_each(samples, samples.brief(), check)


def empty(subject: Subject, samples: Samples) -> None:
    if not subject.op.schema.tensor_arguments:
        raise NotApplicable

    def check(values: Values) -> None:
        _check_written(subject, values)
        with_gradients(subject, values)

    empties = samples.empty()
    if subject.op.samples and not empties:
        raise NotApplicable("`samples` yields no empty tensor")
    try:
        check_each(samples, empties, check)
    except Failure as failure:
        failure.error.add_note("if that is no valid input, say so in `require`")
        raise


def written(subject: Subject, samples: Samples) -> None:
    if not any(result.holds_tensors for result in subject.op.schema.fresh_returns):
        raise NotApplicable
    check_each(samples, samples.thorough(), lambda values: _check_written(subject, values))


def _check_written(subject: Subject, values: Values) -> None:
    names = [result.name for result in subject.op.schema.fresh_returns]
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
                difference = describe(actual, expected, is_wrong)
                raise AssertionError(
                    f"{label} is left unwritten: in poisoned memory it {difference}"
                )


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
    read_only = [a.name for a in subject.op.schema.tensor_arguments if not a.is_mutated]
    if not read_only:
        raise NotApplicable

    def check(values: Values, requires_grad: bool = False) -> None:
        copies = changed(values, copied)
        leaves = leaves_of(floating(copies, read_only)) if requires_grad else {}
        subject.run(replaced(copies, leaves))
        for name in read_only:
            pairs = zip(labelled(name, values[name]), tensors_in(copies[name]), strict=True)
            for (label, before), after in pairs:
                if not torch.equal(_bytes(before), _bytes(after)):
                    raise AssertionError(f"the kernel changed {label}, which is not a `Tensor!`")

    check_each(samples, samples.brief(), check)
    try:  # some kernels leave a gradient in an input that requires one
        with torch.no_grad():
            check_each(samples, samples.small, partial(check, requires_grad=True))
    except Failure as failure:
        failure.error.add_note("its inputs required grad")
        raise


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
