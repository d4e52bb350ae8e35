"""Checks of an op under autocast."""

from __future__ import annotations

from contextlib import suppress
from functools import partial, reduce
from typing import Any

import torch

from opgen.model.dtypes import CASTABLE
from opgen.runtime.python.values import map_tensors, show
from opgen.spec.analysis.dtypes import possible_dtypes
from opgen.verify.conformance.autodiff import with_gradients
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.interpreter import Misinterpreted
from opgen.verify.conformance.outcome import NotApplicable
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.conformance.search import check_each, may_lack
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, all_tensors
from opgen.verify.sampling.trial import Trial

_CASTABLE = [getattr(torch, name) for name in CASTABLE]


def autocast(subject: Subject, samples: Samples) -> None:
    policy = subject.op.autocast
    if subject.op.is_existing and samples.dtype is torch.float32:
        return check_each(samples, samples.small, partial(_under_any_policy, subject))
    if policy is None or samples.dtype not in _CASTABLE:
        raise NotApplicable
    lowered = [name for name, cast in policy.casts.items() if cast == "lower_precision"]
    allowed = [possible_dtypes(name, subject.op.rules) for name in lowered]
    lowers = [
        lower
        for lower in (torch.bfloat16, torch.float16)
        if all(dtypes is None or show(lower) in dtypes for dtypes in allowed)
        if samples.dtype in (torch.float32, lower)
    ]
    # What is cast anyway may arrive in any precision, as from an earlier op in the block.
    early = [name for name, cast in policy.casts.items() if cast == "fp32"]
    early += [name for name, cast in policy.casts.items() if cast == "promote"][1:]

    def check(values: Values) -> None:
        for lower in lowers:
            for variant in (values, values | {name: _cast(values[name], lower) for name in early}):
                with suppress(Misinterpreted):
                    compare(variant, lower)

    def compare(values: Values, lower: torch.dtype) -> None:
        subject.log.stage(Trial(values, autocast=lower))
        by_hand = Rounding(subject, partial(_cast_by_hand, subject, lower), values)
        with torch.autocast(samples.device.type, dtype=lower):
            actual = subject.run(values)
        assert_agrees(actual, by_hand, f"under {show(lower)} autocast")

    check_each(samples, samples.small, check)


def _under_any_policy(subject: Subject, values: Values) -> None:
    """Whatever an `existing` function casts, it must give its usual results, to fewer digits."""
    for lower in (torch.float16, torch.bfloat16):

        def under_autocast(*args: Any, lower: torch.dtype = lower, **kwargs: Any) -> Any:
            with torch.autocast(subject.device, dtype=lower):  # the backward runs outside
                return subject.wrapper(*args, **kwargs)

        subject.log.stage(Trial(values, has_gradients=True, autocast=lower))
        with may_lack(subject), suppress(Misinterpreted):
            found = with_gradients(subject, values, under_autocast)
            oracle, epsilon = partial(with_gradients, subject), torch.finfo(lower).eps
            plain = Rounding(subject, oracle, values, coarsest=epsilon)
            actual = {name: _cast(value, torch.float32) for name, value in found.items()}
            plain.expected = {n: _cast(v, torch.float32) for n, v in plain.expected.items()}
            assert_agrees(actual, plain, f"under {show(lower)} autocast, against a plain call")


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return map_tensors(lambda t: t.to(dtype) if t.dtype in _CASTABLE else t, value)


def _cast_by_hand(subject: Subject, lower: torch.dtype, values: Values) -> Values:
    policy = subject.op.autocast
    assert policy is not None
    promoted = {name: values[name] for name, cast in policy.casts.items() if cast == "promote"}
    dtypes = [tensor.dtype for tensor in all_tensors(promoted) if tensor.dtype in _CASTABLE]
    targets = {
        "fp32": torch.float32,
        "lower_precision": lower,
        "promote": reduce(torch.promote_types, dtypes or [lower]),
    }
    cast = {n: _cast(values[n], targets[how]) for n, how in policy.casts.items() if how in targets}
    results = subject.run(values | cast)
    arrived = values[policy.output] if policy.output else None
    if arrived is not None and arrived.dtype in _CASTABLE:
        results |= {name: _cast(results[name], arrived.dtype) for name in policy.restored}
    return results
