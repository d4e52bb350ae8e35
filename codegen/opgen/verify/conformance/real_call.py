"""Judges a call that a program really made, and its gradients, against the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from opgen.model.project import Op
from opgen.recording.call import Call
from opgen.runtime.python.private.autograd import version_of
from opgen.runtime.python.values import by_label, name_of, replaced
from opgen.verify.conformance import autodiff
from opgen.verify.conformance.autodiff import GRADIENT_OF, Tensors
from opgen.verify.conformance.compare import assert_agrees
from opgen.verify.conformance.outcome import Inconclusive, message_of
from opgen.verify.conformance.rounding import Rounding
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.subject import Subject, Values, all_tensors, is_floating, wide

Inputs = tuple[str, ...]  # the labels of arguments that are one tensor, and so have one gradient
_INCOMING = "incoming "  # starts the name of such a gradient, which no argument's can
_AND = " and "


def why_no_oracle(op: Op) -> str:
    if not op.reference:
        return "it has no reference"
    if op.draws_numbers:
        return "it is random"
    reason = op.testing.waived.get("reference")
    return f"`reference` is waived: {reason}" if reason else ""


class _OfRealCall(Rounding):
    """A large tensor always has some ties, and those must not hide a fault elsewhere in it."""

    def beyond_ties(self, label: str, is_wrong: Tensor, jumps: Tensor) -> Tensor:
        if not is_wrong.any() or not is_floating(by_label(self.expected, self.expected).get(label)):
            return torch.zeros_like(is_wrong)
        if not label.startswith(GRADIENT_OF):
            raise Inconclusive(f"{label} differs in elements that may be part of a tie")
        # A gradient may go to any element of the input that is as large as one in a tie.
        first = label.removeprefix(GRADIENT_OF).partition(_AND)[0]
        sizes = wide(by_label(self.values, self.values)[first]).abs()
        return is_wrong & ~torch.isin(sizes, sizes[jumps].unique())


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
            raise Inconclusive(f"the reference raises {message_of(error)}") from None
        for label in (n for n, tensor in tensors.items() if version_of(tensor) != versions[n]):
            raise Inconclusive(f"the reference writes to {name_of(label)}, which is no `Tensor!`")

    def _run(self, values: Values) -> Values:
        with self.call.under_autocast() if self.autocast else nullcontext():
            return self.subject.run(values, self.reference)

    def judge_results(self, actual: Values) -> float:
        """The worst error, as a share of what rounding allows."""
        rounding = _OfRealCall(
            self.subject, self._run, self.values, coarsest=self.coarsest, expected=self.expected
        )
        try:
            return assert_agrees(actual, rounding, self.context)
        except Mismatch:
            if _are_finite(self.values):
                raise
        # Padding is often NaN or infinite, and a reference may spread what a kernel never reads.
        return assert_agrees(_where_finite(actual, self.expected), rounding, self.context)

    def judge_gradients(self, incoming: Tensors, found: Mapping[Inputs, Tensor | None]) -> float:
        """`incoming` is by the label of a result. None in `found` stands for zeros."""
        values = self.values | {_INCOMING + label: one for label, one in incoming.items()}
        outputs = autodiff.differentiable_results(self.subject.op, self.expected)
        try:
            expected = _summed_gradients(outputs, incoming, self.leaves, [*found])
        except RuntimeError as error:
            raise Inconclusive(f"the reference's backward raises {message_of(error)}") from None
        oracle = partial(self._gradients, [*found])
        rounding = _OfRealCall(
            self.subject, oracle, values, coarsest=self.coarsest, has_kinks=True, expected=expected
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
        return assert_agrees(_where_finite(actual, expected), rounding, self.context)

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
        summed[GRADIENT_OF + _AND.join(inputs)] = sum(others, first)
    return summed


def _are_finite(values: Values) -> bool:
    return all(wide(t).isfinite().all() for t in all_tensors(values) if is_floating(t))


def _where_finite(actual: Values, expected: Values) -> Values:
    """The actual values, with the expected ones where those are not finite."""
    ours, theirs = by_label(actual, actual), by_label(expected, expected)
    merged = {
        label: torch.where(wide(one).isfinite(), wide(ours[label]), wide(one)).to(one.dtype)
        for label, one in theirs.items()
        if is_floating(one) and label in ours
        if (ours[label].shape, ours[label].dtype) == (one.shape, one.dtype)
    }
    return replaced(actual, merged)
