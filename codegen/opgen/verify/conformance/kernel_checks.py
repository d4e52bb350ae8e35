"""Checks that a kernel runs, and gives one result for the same values however they lie."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import chain

import torch

from opgen.emit.cpp.kernels import unfilled_stub
from opgen.runtime.python.values import labelled
from opgen.verify.conformance.autodiff import with_gradients
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.layouts import in_each_layout, is_padding_intact, with_other_padding
from opgen.verify.conformance.outcome import Failure, NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import as_refusal, check_each, check_plain, may_lack
from opgen.verify.conformance.write_checks import check_written
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.plan import FEW_EDGES
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied
from opgen.verify.sampling.trial import Trial

_FILLER = 77.0  # far from any drawn value. What NaN does there is for `isolated` to say.


def runs(subject: Subject, samples: Samples) -> None:
    op = subject.op
    kernel = next((op.kernel(d.key) for d in op.devices if d.type == samples.device.type), None)
    if kernel and (path := unfilled_stub(op, kernel, subject.root)):
        raise Mismatch(f"the {kernel.key} kernel is still a stub: fill in {path}")
    generators = torch.cuda if samples.device.type == "cuda" else torch

    def check(values: Values) -> None:
        before = generators.get_rng_state()
        subject.run(values)
        if samples.device.type != "cpu":
            torch.accelerator.synchronize()  # or a later call would get this one's error
        if not (
            op.draws_numbers or op.is_implicit or torch.equal(generators.get_rng_state(), before)
        ):
            raise Mismatch("it draws random numbers: add `tags: [nondeterministic_seeded]`")

    if subject.kernel:  # elsewhere another may stand in for it, so it must run at least here
        with subject.running(is_strict=True):
            check_plain(samples, check)
    check_each(samples, samples.thorough(), check)


def repeat(subject: Subject, samples: Samples) -> None:
    def check(values: Values) -> None:
        subject.log.stage(Trial(values, other=values, has_gradients=True))
        first = Rounding(subject, partial(_with_any_gradients, subject), values)
        second = _with_any_gradients(subject, changed(values, copied))
        assert_agrees(second, first, "two identical calls differ: in the second")

    check_each(samples, chain(samples.small, samples.at_edges(FEW_EDGES), samples.together), check)


def _with_any_gradients(subject: Subject, values: Values) -> Values:
    """A backward that raises is for `grad` to report."""
    with suppress(NotApplicable), as_refusal(NotApplicable):
        return with_gradients(subject, values)
    return subject.run(values)


def strided(subject: Subject, samples: Samples) -> None:
    if not subject.op.schema.tensor_arguments:
        raise NotApplicable

    # The backward of a generated op is made of ops that are checked on their own.
    has_gradients = subject.op.is_existing and not subject.op.schema.mutated
    run = partial(with_gradients, subject) if has_gradients else subject.run

    def check(values: Values) -> None:
        with may_lack(subject):
            dense = Rounding(subject, run, values)
        in_each_layout(subject, values, partial(check_layout, dense), _FILLER)

    def check_layout(oracle: Rounding, values: Values) -> None:
        with may_lack(subject):
            if subject.op.draws_numbers:  # they may follow the layout, but not what lies between
                oracle = Rounding(subject, run, changed(values, with_other_padding))
            subject.log.stage(Trial(values, oracle.values, has_gradients))
            results = run(changed(values, copied))
        assert_agrees(results, oracle, "against contiguous inputs")
        for name in (argument.name for argument in subject.op.schema.mutated):
            for label, tensor in labelled(name, results[name]):
                if not is_padding_intact(tensor, _FILLER):
                    raise Mismatch(f"the kernel writes outside {label}")

    check_each(samples, samples.brief(), check)


def empty(subject: Subject, samples: Samples) -> None:
    if not subject.op.schema.tensor_arguments:
        raise NotApplicable

    def check(values: Values) -> None:
        with may_lack(subject):
            check_written(subject, values)
            subject.log.stage(Trial(values, has_gradients=True))
            with_gradients(subject, values)

    empties = samples.empty()
    if subject.op.samples and not empties:
        raise NotApplicable("`samples` yields no empty tensor")
    try:
        check_each(samples, empties, check)
    except Failure as failure:
        failure.error.add_note("if that is no valid input, say so in `require`")
        raise
