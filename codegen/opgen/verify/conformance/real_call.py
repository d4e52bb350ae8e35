"""Judges a call that a program really made, and its gradients, against the reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from opgen.model.project import Op
from opgen.recording.call import Call, views_in
from opgen.runtime.python.private.autograd import version_of
from opgen.runtime.python.values import by_label, replaced, show
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import GRADIENT_OF, Tensors
from opgen.verify.conformance.compare import assert_agrees, differing_bits
from opgen.verify.conformance.outcome import Inconclusive, message_of
from opgen.verify.conformance.real_rounding import OfRealInputs
from opgen.verify.mismatch import Mismatch
from opgen.verify.private.randomness import is_refused_draw, refusing_draws
from opgen.verify.sampling.recorded import by_name, views_by_label
from opgen.verify.sampling.subject import Subject, Values, all_tensors, is_floating, wide

Inputs = tuple[str, ...]  # the labels of arguments that are one tensor, and so have one gradient
_INCOMING = "incoming "  # starts the name of such a gradient, which no argument's can


def why_no_oracle(op: Op) -> str:
    if not op.reference:
        return "it has no reference"
    if op.draws_numbers:
        return "it is random"
    reason = op.testing.waived.get("reference")
    return f"`reference` is waived: {reason}" if reason else ""


class RealCall:
    """The reference runs when this is made. Whatever keeps it from judging raises Inconclusive."""

    def __init__(
        self, subject: Subject, call: Call, values: Values, varying: Sequence[str] = ()
    ) -> None:
        """`values` are copies, which this may keep. `varying` labels those that get gradients."""
        self.subject, self.call, self.values = subject, call, values
        self.context = f"against {subject.op.reference}"
        # Only a composite's code sees autocast. A kernel runs with it off.
        self.autocast = call.autocast if subject.op.has_own_autograd else {}
        self.coarsest = max((torch.finfo(one).eps for one in self.autocast.values()), default=0)
        tensors = by_label(values, values)
        versions = {label: version_of(tensor) for label, tensor in tensors.items()}
        self.leaves = autodiff.leaves_of({label: tensors[label] for label in varying})
        try:
            self.reference = subject.imported_reference()
            self.expected = self._run(replaced(values, self.leaves))
        except Exception as error:
            if is_refused_draw(error):
                raise Inconclusive("the reference draws random numbers") from None
            raise Inconclusive(f"the reference raises {message_of(error)}") from None
        if written := [n for n, tensor in tensors.items() if version_of(tensor) != versions[n]]:
            raise Inconclusive(f"the reference writes to {written[0]}, which is no `Tensor!`")

    def _run(self, values: Values) -> Values:
        with self.call.under_autocast() if self.autocast else nullcontext(), refusing_draws():
            return self.subject.run(values, self.reference)

    def judge_inputs(self, afterwards: Values) -> None:
        """Of the arguments, as the op left them."""
        check_unwritten(
            self.subject.op, by_name(self.subject.op.schema, self.call), self.values, afterwards
        )

    def judge_results(self, actual: Values) -> float:
        """The worst error, as a share of what rounding allows."""
        rounding = OfRealInputs(
            self.subject, self._run, self.values, coarsest=self.coarsest, expected=self.expected
        )
        try:
            return assert_agrees(actual, rounding, self.context)
        except Mismatch:
            if _are_finite(self.values):
                raise
        # Padding is often NaN or infinite, and a reference may spread what a kernel never reads.
        return assert_agrees(_excused(actual, self.expected, _is_spread), rounding, self.context)

    def judge_gradients(self, incoming: Tensors, found: Mapping[Inputs, Tensor | None]) -> float:
        """`incoming` is by the label of a result. None in `found` stands for zeros."""
        values = self.values | {_INCOMING + label: one for label, one in incoming.items()}
        outputs = autodiff.differentiable_results(self.subject.op, self.expected)
        try:
            expected = _summed_gradients(outputs, incoming, self.leaves, [*found])
        except RuntimeError as error:
            raise Inconclusive(f"the reference's backward raises {message_of(error)}") from None
        inputs = {label: self.leaves[same[0]] for label, same in zip(expected, found, strict=True)}
        oracle = partial(self._gradients, [*found])
        rounding = OfRealInputs(
            self.subject,
            oracle,
            values,
            coarsest=self.coarsest,
            gradients_of=inputs,
            expected=expected,
        )
        actual = {
            label: torch.zeros_like(expected[label]) if gradient is None else gradient
            for label, gradient in zip(expected, found.values(), strict=True)
        }
        try:
            return assert_agrees(actual, rounding, self.context)
        except Mismatch:
            if not _are_finite(incoming):
                raise Inconclusive("the gradient that came in is not finite") from None
        # `where` often leaves NaN in a reference's gradient.
        return assert_agrees(_excused(actual, expected, _is_lost), rounding, self.context)

    def _gradients(self, wanted: list[Inputs], values: Values) -> Values:
        leaves = autodiff.leaves_of({n: by_label(values, values)[n] for n in self.leaves})
        results = self._run(replaced(values, leaves))
        outputs, weights = autodiff.differentiable_results(self.subject.op, results), {}
        for label in (label for label in outputs if _INCOMING + label in values):
            weights[label] = values[_INCOMING + label].to(outputs[label].dtype)
        return _summed_gradients(outputs, weights, leaves, wanted)


def _summed_gradients(
    outputs: Tensors, incoming: Tensors, leaves: Tensors, wanted: list[Inputs]
) -> Tensors:
    weights = {label: weight for label, weight in incoming.items() if label in outputs}
    if len(weights) < len(incoming) or not any(outputs[n].requires_grad for n in weights):
        raise Inconclusive("the reference has no gradient")
    used = {label: leaves[label] for inputs in wanted for label in inputs}
    found = autodiff.given_gradients(outputs, weights, used, retain_graph=True)
    summed = {}
    for inputs in wanted:
        first, *others = [found[n] if n in found else torch.zeros_like(used[n]) for n in inputs]
        summed[GRADIENT_OF + " and ".join(inputs)] = sum(others, first)
    return summed


def _are_finite(values: Values) -> bool:
    return all(wide(t).isfinite().all() for t in all_tensors(values) if is_floating(t))


def _is_spread(actual: Tensor, expected: Tensor) -> Tensor:
    """The order of a sum decides between NaN and an infinity. A mask's -inf must stay."""
    return expected.isnan() | (expected.isinf() & actual.isnan())


def _is_lost(_actual: Tensor, expected: Tensor) -> Tensor:
    return ~expected.isfinite()


def _excused(
    actual: Values, expected: Values, is_excused: Callable[[Tensor, Tensor], Tensor]
) -> Values:
    """The actual values, with the expected ones in place of those that are excused."""
    ours, merged = by_label(actual, actual), {}
    for label, theirs in by_label(expected, expected).items():
        if is_floating(theirs) and label in ours and show(ours[label]) == show(theirs):
            a, b = wide(ours[label]), wide(theirs)
            merged[label] = torch.where(is_excused(a, b), b, a).to(theirs.dtype)
    return replaced(actual, merged)


def read_only_labels(op: Op, described: Values) -> list[str]:
    """Of the tensors that share no memory with a mutated one."""
    mutated = {view.block for one in op.schema.mutated for view in views_in(described[one.name])}
    return [label for label, view in views_by_label(described).items() if view.block not in mutated]


def check_unwritten(op: Op, described: Values, before: Values, after: Values) -> None:
    old, new = by_label(before, before), by_label(after, after)
    for label in read_only_labels(op, described):
        is_equal = old[label].itemsize > 1 and torch.equal(old[label], new[label])  # the quick way
        if not is_equal and differing_bits(old[label], new[label]).any():
            raise Mismatch(f"the kernel changed {label}, which is not a `Tensor!`")
