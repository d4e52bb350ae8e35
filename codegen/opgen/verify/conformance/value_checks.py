"""Checks of what a kernel computes: against its reference, and against the CPU's kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import torch

from opgen.model.devices import DEVICES
from opgen.runtime.python.values import show
from opgen.verify.conformance.autodiff import with_gradients
from opgen.verify.conformance.compare import assert_agrees, differing
from opgen.verify.conformance.outcome import Failure, NotApplicable, Skip
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.devices import obstacle
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, changed, copied, first_line, wide
from opgen.verify.sampling.trial import Trial

_DRAWS = 400


def rival_device(subject: Subject) -> str:
    if reason := obstacle(subject, DEVICES["CUDA"]):
        raise Skip(reason)
    return "cuda"


def cuda(subject: Subject, samples: Samples) -> None:
    if subject.op.draws_numbers or not {device.key for device in subject.op.devices} >= {
        "CPU",
        "CUDA",
    }:
        raise NotApplicable
    if subject.op.runs_on_reference("cpu") and subject.op.runs_on_reference("cuda"):
        raise NotApplicable
    device = torch.device(rival_device(subject))

    def check(values: Values) -> None:
        moved = changed(values, methodcaller("to", device, copy=True))
        moved |= {name: device for name, v in values.items() if isinstance(v, torch.device)}
        if not subject.keeps_rules(values) or not subject.accepts(moved):
            raise NotApplicable
        subject.log.stage(Trial(moved, other=values, has_gradients=True))
        try:
            on_cpu = Rounding(subject, partial(with_gradients, subject), values, has_kinks=True)
        except RuntimeError as error:
            if "no kernel fits this call on cpu" in str(error):
                raise NotApplicable from None
            raise
        assert_agrees(with_gradients(subject, moved), on_cpu, "on CUDA against CPU")

    check_each(samples, samples.thorough(), check)


def reference(subject: Subject, samples: Samples) -> str | None:
    if not (function := subject.reference) or subject.op.runs_on_reference(samples.device.type):
        raise NotApplicable
    name = subject.op.reference

    def check(values: Values) -> None:
        try:
            rounding = Rounding(subject, partial(subject.run, function=function), values)
        except Exception as error:
            message = f"the reference {name} raises {type(error).__name__}: {first_line(error)}"
            raise Mismatch(message) from None
        mutates = ", which must mutate the same arguments" if subject.op.schema.mutated else ""
        actual = subject.run(values)
        for result, entry in subject.op.rules.results.items():
            if result in subject.op.testing.unchecked:
                continue
            if result in subject.op.saved and (
                actual[result] is None or result not in rounding.expected
            ):
                continue
            ours, theirs = show(actual[result]), show(rounding.expected[result])
            if ours != theirs and not subject.op.has_data_dependent_shape:
                raise Mismatch(f"{name} gives {theirs} for {result}, but {entry.text} is {ours}")
        assert_agrees(actual, rounding, f"against {name}{mutates}")

    if subject.op.draws_numbers:
        try:
            check_each(samples, samples.small, check)
        except Failure:
            check_each(samples, samples.small[:4], partial(_compare_moments, subject, function))
            return "it draws other numbers than its reference, so means and spreads were compared"
    check_each(samples, samples.thorough(), check)
    return None


def _compare_moments(subject: Subject, reference: Callable[..., Any], values: Values) -> None:
    def draws(function: Callable[..., Any] | None) -> dict[str, torch.Tensor]:
        runs = (subject.run(changed(values, copied), function, seed) for seed in range(_DRAWS))
        tensors = list(map(subject.compared, runs))
        found = {}
        for label in sorted(tensors[0]):
            stack = torch.stack([wide(one[label]) for one in tensors])
            found[label] = finite = stack.nan_to_num(0, 0, 0)
            # Sums show whether the elements are drawn apart.
            found[f"the sum of {label}"] = finite.reshape(_DRAWS, -1).sum(1)
            found[f"the share of NaN in {label}"] = stack.isnan().double()
            found[f"the share of inf in {label}"] = (stack == math.inf).double()
            found[f"the share of -inf in {label}"] = (stack == -math.inf).double()
        return found

    subject.log.stage(None)
    ours, theirs = draws(None), draws(reference)
    for label, b in theirs.items():
        a, centre = ours[label], b.mean(0)
        if a.shape != b.shape:
            raise Mismatch(f"{label} has another shape than its reference's")
        distances = (a - centre).abs(), (b - centre).abs()
        for what, (x, y) in {"mean": (a, b), "spread": distances}.items():
            allowed = 6 * ((x.var(0) + y.var(0)) / _DRAWS).sqrt() + 0.01 * b.abs().mean(0)
            if (is_wrong := ~((x.mean(0) - y.mean(0)).abs() <= allowed)).any():
                difference = differing(f"the {what} of {label}", x.mean(0), y.mean(0), is_wrong)
                raise difference.within(f"over {_DRAWS} seeds")
