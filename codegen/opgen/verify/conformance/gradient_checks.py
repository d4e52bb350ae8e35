"""Checks of `derivatives` and `tangents`: by finite differences on small inputs, and on large ones
against the reference and each other.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import Function, Tensors, weights_like
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.differences import Claim, Differences, TooCoarse, dot
from opgen.verify.conformance.layouts import with_gaps
from opgen.verify.conformance.outcome import Failure, Inconclusive, Lacks, NotApplicable
from opgen.verify.conformance.own_derivatives import own_derivatives
from opgen.verify.conformance.rounding import Rounding, epsilon
from opgen.verify.conformance.search import check_each, check_plain, may_lack, may_lack_a_backward
from opgen.verify.conformance.write_checks import check_backward_writes
from opgen.verify.mismatch import Mismatch, Slope
from opgen.verify.sampling.plan import Oddity
from opgen.verify.sampling.sample import Sample
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, first_line, wide
from opgen.verify.sampling.trial import Differentiation, Mode, Trial
from opgen.verify.sampling.unusual import last_of_each_kind

_ROUGH = "the op is too rough at the drawn inputs for finite differences: give `test.values`"
_NO_ORACLE = "finite differences can't judge this op, so it needs a `reference` that has a gradient"


# At a tie, a function such as a median can look smooth along every line, and yet have no gradient.
_SMOOTH_ODDITIES = (Oddity.A_ZERO, Oddity.ARGUMENT)


@contextlib.contextmanager
def _where_claimed(subject: Subject, mode: Mode) -> Iterator[None]:
    try:
        with may_lack_a_backward(subject) if mode == "backward" else may_lack(subject):
            yield
    except NotImplementedError as error:
        if (mode == "second order" or subject.op.is_implicit) and autodiff.is_unclaimed(error):
            raise NotApplicable from None
        raise


def _for_differences(samples: Samples) -> Iterator[Sample]:
    yield from chain(samples.small, samples.scaled)
    smooth = (one for one in samples.unusual if one.plan.oddity in _SMOOTH_ODDITIES)
    yield from last_of_each_kind(reversed([*smooth]))  # which are the small ones


def _in_backward_mode(function: Function, point: Tensors, names: list[str]) -> Claim:
    def claim(weights: Tensors) -> Callable[[Tensors], float]:
        leaves = autodiff.leaves_of({name: point[name] for name in names})
        found = autodiff.gradients(function(point | leaves), weights, leaves)
        return lambda direction: dot(direction, found)

    return claim


def _in_forward_mode(function: Function, point: Tensors, names: list[str]) -> Claim:
    def slope(weights: Tensors, direction: Tensors) -> float:
        return dot(weights, autodiff.tangents(function, point, direction))

    return lambda weights: partial(slope, weights)


def _by_differences(
    subject: Subject, values: Values, function: Function, point: Tensors, mode: Mode
) -> None:
    if not point or not function(point):
        raise NotApplicable
    differences, names = Differences(function, point), list(point)
    weights = weights_like(differences.outputs)
    claim = _in_forward_mode if mode == "forward" else _in_backward_mode

    def check(inputs: list[str], some_weights: Tensors, is_thorough: bool) -> None:
        subject.log.stage(Trial(values, differentiation=Differentiation(mode, point, inputs)))
        differences.check(claim(function, point, inputs), some_weights, inputs, is_thorough)

    check(names, weights, is_thorough=True)
    # What is saved, and which terms run, depends on what needs a gradient and what has one.
    parts = []
    if mode != "second order":
        parts += [([name], weights, f"only {name} varying") for name in names if len(names) > 1]
        parts += [(names, {n: with_gaps(w)}, f"only {n} used") for n, w in weights.items()]
    for inputs, some_weights, case in parts:
        try:
            check(inputs, some_weights, is_thorough=False)
        except Mismatch as error:
            raise error.within(f"with {case}") from None
    if not differences.has_judged:
        raise Inconclusive(_ROUGH)


def _first_order(subject: Subject, names: Sequence[str], mode: Mode, values: Values) -> None:
    with _where_claimed(subject, mode):
        function, point = autodiff.as_function(subject, values), autodiff.floating(values, names)
        if subject.op.is_existing and mode == "forward" and point and function(point):
            pairs = autodiff.given_tangents(function, point, weights_like(point)).values()
            if all(tangent is None for _, tangent in pairs):
                raise Lacks("it gives no tangent")
        _by_differences(subject, values, function, point, mode)


def _inputs_to_judge(subject: Subject, samples: Samples) -> tuple[str, ...]:
    if names := autodiff.backward_inputs(subject.op):
        return names
    raise Lacks(lack) if (lack := own_derivatives(samples).lack) else NotApplicable


def backward(subject: Subject, samples: Samples) -> str | None:
    if own_derivatives(samples).is_broken:
        check_plain(samples, partial(_gradients, samples.subject))
    try:
        note = _judge_backward(subject, samples, _inputs_to_judge(subject, samples))
    except Failure as failure:
        try:
            check_backward_writes(subject, failure.sample.values)
        except Mismatch as write:
            failure.error.add_note(f"the cause may be that {write}")
        except NotApplicable:
            pass
        raise failure from None
    if lack := own_derivatives(samples).lack:  # unless the gradients that it leaves out are zero
        every = partial(_first_order, samples.subject, samples.op.autograd.inputs, "backward")
        try:
            with contextlib.suppress(Inconclusive):
                every(samples.small[0].values)
        except Mismatch:
            raise Lacks(lack) from None
    return note


def _judge_backward(subject: Subject, samples: Samples, names: tuple[str, ...]) -> str | None:
    op = subject.op
    has_oracle = subject.reference and not op.draws_numbers and op.autograd.by_reference != names
    try:
        check_each(
            samples, _for_differences(samples), partial(_first_order, subject, names, "backward")
        )
    except Inconclusive as reason:
        if has_oracle:
            return _against_reference(subject, samples, is_formula_right=False)
        if op.is_implicit or op.autograd.by_reference == names:  # so there is no formula to doubt
            raise NotApplicable(str(reason)) from None
        if not op.draws_numbers:
            reason.add_note("a `reference` would give gradients to compare with")
        raise
    if has_oracle:
        return _against_reference(subject, samples, is_formula_right=True)
    check_each(samples, samples.brief(), partial(_gradients, subject))
    return None


def _gradients(subject: Subject, values: Values) -> Values:
    subject.log.stage(Trial(values, has_gradients=True))
    with may_lack_a_backward(subject):
        return _gradients_of(subject, None, values)


def _gradients_of(
    subject: Subject, function: Callable[..., object] | None, values: Values
) -> Values:
    found = autodiff.with_gradients(subject, values, function)
    return {name: value for name, value in found.items() if name.startswith(autodiff.GRADIENT_OF)}


def _against_reference(subject: Subject, samples: Samples, is_formula_right: bool) -> str | None:
    def compare(values: Values) -> None:
        actual = _gradients(subject, values)
        oracle = partial(_gradients_of, subject, subject.reference)
        try:
            rounding = Rounding(subject, oracle, values, has_kinks=True)
        except RuntimeError as error:
            raise Inconclusive(f"{_NO_ORACLE} ({first_line(error)})") from None
        if actual.keys() != rounding.expected.keys():
            raise Inconclusive(_NO_ORACLE)
        for name, expected in rounding.expected.items():  # `where` often leaves NaN in a gradient
            actual[name] = actual[name].where(wide(expected).isfinite(), expected)
        assert_agrees(actual, rounding, f"against {subject.op.reference}")

    if is_formula_right:
        try:
            for sample in samples.small:
                compare(sample.values)
        except (Mismatch, Inconclusive):
            return "the reference's gradients differ from finite differences, and were not used"
    selected = chain(samples.large(), samples.unusual)
    try:
        check_each(
            samples,
            selected if is_formula_right else chain(samples.brief(), samples.together),
            compare,
        )
    except (Inconclusive, NotApplicable):
        if not is_formula_right:  # so nothing has judged it
            raise
    return None


def forward(subject: Subject, samples: Samples) -> str | None:
    op = subject.op
    names = _inputs_to_judge(subject, samples) if op.is_existing else autodiff.forward_inputs(op)
    if not names:
        raise NotApplicable

    def against_backward(values: Values) -> None:
        both = [name for name in names if name in autodiff.backward_inputs(op)]
        point = autodiff.floating(values, both)
        subject.log.stage(
            Trial(values, differentiation=Differentiation("forward", point, [*point]))
        )
        with _where_claimed(subject, "forward"):
            _compare_modes(autodiff.as_function(subject, values), point)

    try:
        check_each(
            samples, _for_differences(samples), partial(_first_order, subject, names, "forward")
        )
    except Inconclusive as reason:
        if "grad" in op.testing.waived or not set(names) <= set(autodiff.backward_inputs(op)):
            reason.add_note("with `derivatives` that pass `grad`, the two modes would be compared")
            raise
        check_each(samples, samples.brief(), against_backward)
        return f"`tangent` had only backward mode to go by: {reason}"
    if "grad" not in op.testing.waived:
        with contextlib.suppress(NotApplicable):
            check_each(samples, samples.large(), against_backward)
    return None


def _compare_modes(function: Function, point: Tensors) -> None:
    """Check that forward and backward mode give one slope for a weighted sum of the outputs."""
    if not point:
        raise NotApplicable
    direction, leaves = weights_like(point, seed=1), autodiff.leaves_of(point)
    outputs = function(leaves)
    weights = weights_like(outputs)
    gradients = autodiff.gradients(outputs, weights, leaves)
    tangents = autodiff.tangents(function, point, direction)
    forward_mode, backward_mode = dot(weights, tangents), dot(direction, gradients)
    terms = (*tangents.values(), *gradients.values(), *outputs.values())
    size = sum(float(wide(tensor).nan_to_num(0, 0, 0).norm()) for tensor in terms)
    allowed = math.sqrt(epsilon([*point.values(), *outputs.values()])) * (size + 1)
    is_defined = math.isfinite(forward_mode) or math.isfinite(backward_mode)
    if is_defined and not abs(forward_mode - backward_mode) <= allowed:
        raise Mismatch(
            f"along a random direction, forward mode gives a slope of {forward_mode:.6g},"
            f" and backward mode {backward_mode:.6g}",
            Slope(weights, direction, backward_mode, allowed),
        )


def second_order(subject: Subject, samples: Samples) -> None:
    names = _inputs_to_judge(subject, samples)

    def on_small(values: Values) -> None:
        function, point = autodiff.as_function(subject, values), autodiff.floating(values, names)
        weights = weights_like(function(point), seed=2)

        def first_order(inputs: Tensors) -> Tensors:
            leaves = {
                name: inputs[name] if inputs[name].requires_grad else leaf
                for name, leaf in autodiff.leaves_of({n: inputs[n] for n in point}).items()
            }
            incoming = {name: inputs[f"grad_{name}"] for name in weights}
            with torch.enable_grad():
                found = autodiff.gradients(function(leaves), incoming, leaves, create_graph=True)
            return {f"{name}.grad": gradient for name, gradient in found.items()}

        if not point or not weights:
            raise NotApplicable
        with _where_claimed(subject, "second order"):
            inputs = point | {f"grad_{name}": weight for name, weight in weights.items()}
            try:
                _by_differences(subject, values, first_order, inputs, "second order")
            except Mismatch:
                if subject.op.is_existing and not _has_gradients(first_order, inputs):
                    raise Lacks("autograd doesn't record its backward") from None
                raise

    try:
        check_each(samples, samples.small, on_small)
    except TooCoarse as reason:  # `grad` judges the formulas, and the YAML claims no more than them
        raise NotApplicable(str(reason)) from None


def _has_gradients(function: Function, point: Tensors) -> bool:
    leaves = autodiff.leaves_of(point)
    outputs = function(leaves)
    return bool(autodiff.given_gradients(outputs, weights_like(outputs), leaves))
