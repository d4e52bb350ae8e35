"""Checks of `derivatives` and `tangents`: by finite differences on small inputs, and on large ones
against the reference and each other.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import torch

from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import Function, Tensors, weights_like
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.differences import Claim, Differences, TooCoarse, dot
from opgen.verify.conformance.layouts import with_gaps
from opgen.verify.conformance.outcome import Inconclusive, NotApplicable
from opgen.verify.conformance.rounding import Rounding, epsilon, wide
from opgen.verify.conformance.search import check_each
from opgen.verify.sampling.plan import EDGES, FEW_EDGES
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.subject import Subject, Values, first_line

_ROUGH = "the op is too rough at the drawn inputs for finite differences: give `test.values`"
_NO_ORACLE = "finite differences can't judge this op, so it needs a `reference` that has a gradient"


@contextlib.contextmanager
def _where_claimed(may_be_unclaimed: bool) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        if may_be_unclaimed and autodiff.is_unclaimed(error):
            raise NotApplicable from None
        raise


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
    function: Function,
    point: Tensors,
    mode: Callable[[Function, Tensors, list[str]], Claim],
    takes_parts: bool = True,
) -> None:
    if not point or not function(point):
        raise NotApplicable
    differences, names = Differences(function, point), list(point)
    weights = weights_like(differences.outputs)
    differences.check(mode(function, point, names), weights, names, is_thorough=True)
    # What is saved, and which terms run, depends on what needs a gradient and what has one.
    parts = []
    if takes_parts:
        parts += [([name], weights, f"only {name} varying") for name in names if len(names) > 1]
        parts += [(names, {n: with_gaps(w)}, f"only {n} used") for n, w in weights.items()]
    for inputs, some_weights, case in parts:
        try:
            differences.check(mode(function, point, inputs), some_weights, inputs, False)
        except AssertionError as error:
            raise AssertionError(f"with {case}, {error}") from None
    if not differences.has_judged:
        raise Inconclusive(_ROUGH)


def backward(subject: Subject, samples: Samples) -> str | None:
    names = autodiff.backward_inputs(subject.op)
    if not names:
        raise NotApplicable

    def on_small(values: Values) -> None:
        with _where_claimed(subject.op.is_implicit):
            function = autodiff.as_function(subject, values)
            point = autodiff.floating(values, names)
            _by_differences(function, point, _in_backward_mode)

    op = subject.op
    has_oracle = subject.reference and not op.is_random and op.autograd.by_reference != names
    try:
        check_each(samples, chain(samples.small, samples.scaled), on_small)
    except Inconclusive as reason:
        if has_oracle:
            return _against_reference(subject, samples, is_formula_right=False)
        if op.is_implicit or op.autograd.by_reference == names:  # so there is no formula to doubt
            raise NotApplicable(str(reason)) from None
        if not op.is_random:
            reason.add_note("a `reference` would give gradients to compare with")
        raise
    if has_oracle:
        return _against_reference(subject, samples, is_formula_right=True)
    check_each(samples, samples.brief(), partial(autodiff.with_gradients, subject))
    return None


def _against_reference(subject: Subject, samples: Samples, is_formula_right: bool) -> str | None:
    def gradients_of(function: Callable[..., object] | None, values: Values) -> Values:
        found = autodiff.with_gradients(subject, values, function)
        return {name: value for name, value in found.items() if name.startswith("the gradient")}

    def compare(values: Values) -> None:
        actual = gradients_of(None, values)
        try:
            rounding = Rounding(subject, partial(gradients_of, subject.reference), values)
        except RuntimeError as error:
            raise Inconclusive(f"{_NO_ORACLE} ({first_line(error)})") from None
        if actual.keys() != rounding.expected.keys():
            raise Inconclusive(_NO_ORACLE)
        for name, expected in rounding.expected.items():  # `where` often leaves NaN in a gradient
            actual[name] = expected.where(expected.isnan(), actual[name])
        assert_agrees(actual, rounding, f"against {subject.op.reference}")

    if is_formula_right:
        try:
            for sample in samples.small:
                compare(sample.values)
        except (AssertionError, Inconclusive):
            return "the reference's gradients differ from finite differences, and were not used"
    edges = samples.at_edges(EDGES if is_formula_right else FEW_EDGES)
    small = [] if is_formula_right else samples.small
    try:
        check_each(samples, chain(small, edges, samples.together, samples.requested()), compare)
    except (Inconclusive, NotApplicable):
        if not is_formula_right:  # so nothing has judged it
            raise
    return None


def forward(subject: Subject, samples: Samples) -> str | None:
    op = subject.op
    if not (names := autodiff.forward_inputs(op)):
        raise NotApplicable

    def on_small(values: Values) -> None:
        with _where_claimed(op.is_implicit):
            function = autodiff.as_function(subject, values)
            point = autodiff.floating(values, names)
            _by_differences(function, point, _in_forward_mode)

    def against_backward(values: Values) -> None:
        both = [name for name in names if name in autodiff.backward_inputs(op)]
        with _where_claimed(op.is_implicit):
            _compare_modes(autodiff.as_function(subject, values), autodiff.floating(values, both))

    try:
        check_each(samples, chain(samples.small, samples.scaled), on_small)
    except Inconclusive as reason:
        if "grad" in op.testing.waived or not set(names) <= set(autodiff.backward_inputs(op)):
            reason.add_note("with `derivatives` that pass `grad`, the two modes would be compared")
            raise
        check_each(samples, samples.brief(), against_backward)
        return f"`tangent` had only backward mode to go by: {reason}"
    if "grad" not in op.testing.waived:
        with contextlib.suppress(NotApplicable):
            large = chain(samples.at_edges(EDGES), samples.together, samples.requested())
            check_each(samples, large, against_backward)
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
        raise AssertionError(
            f"along a random direction, forward mode gives a slope of {forward_mode:.6g},"
            f" and backward mode {backward_mode:.6g}"
        )


def second_order(subject: Subject, samples: Samples) -> None:
    if not (names := autodiff.backward_inputs(subject.op)):
        raise NotApplicable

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
        with _where_claimed(may_be_unclaimed=True):
            inputs = point | {f"grad_{name}": weight for name, weight in weights.items()}
            _by_differences(first_order, inputs, _in_backward_mode, takes_parts=False)

    try:
        check_each(samples, samples.small, on_small)
    except TooCoarse as reason:  # `grad` judges the formulas, and the YAML claims no more than them
        raise NotApplicable(str(reason)) from None
