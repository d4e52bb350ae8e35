"""Rounding for inputs that a program gave, which are large, and which nobody can draw again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from opgen.runtime.python.values import by_label, replaced
from opgen.verify.conformance.outcome import Inconclusive
from opgen.verify.conformance.rounding import Evidence, Rounding, Tie
from opgen.verify.sampling.subject import Values, changed, copied, is_floating, wide

_RARE = 1e-3  # as a share of the elements
_ROUNDINGS_OF_TERMS = 32  # enough for logits up to 64


class OfRealInputs(Rounding):
    def __init__(self, *args: Any, gradients_of: Mapping[str, Tensor] | None = None, **kwargs: Any):
        """`gradients_of` has the input for each result that is a gradient."""
        super().__init__(*args, has_kinks=bool(gradients_of), **kwargs)
        self.gradients_of = gradients_of or {}

    def _oracle_shows_coordinates(self, expected: Tensor, exact: Tensor) -> bool:
        """With long dims, that allowance hides much. An oracle that works in float64 shows none."""
        return bool((wide(exact.to(expected.dtype)) != wide(expected)).double().mean() > 0.1)

    def explained(self, pick: Callable[[Values], Any], actual: Tensor, is_wrong: Tensor) -> Tensor:
        """Among millions of coordinates, a few are rounded across a kink that no nudge reaches."""
        is_met = torch.zeros_like(is_wrong)
        if not is_floating(actual) or is_wrong.double().mean() > _RARE:
            return is_met
        error = (wide(actual) - wide(pick(self.expected))).abs()
        for other in map(pick, self._shifted):
            if getattr(other, "shape", None) == actual.shape:
                is_met |= (wide(actual) - wide(other)).abs() <= error / 10
        return is_met & error.isfinite()

    @cached_property
    def _shifted(self) -> list[Values]:
        """The oracle's results, with each input moved by a coordinate's step, one way and back."""
        (oracle, values, _), found = self._widest, []

        def shift(rng: torch.Generator, step: float, tensor: Tensor) -> Tensor:
            if not is_floating(tensor) or not tensor.numel():
                return copied(tensor)
            signs = torch.randint(2, tensor.shape, generator=rng).to(tensor.device) * 2 - 1
            scale = min(float(wide(tensor).abs().nan_to_num(0, 0).max()), 1)
            return (wide(tensor) + signs * step * scale).to(tensor.dtype)

        for seed, sign in product(range(2), (1, -1)):
            rng, step = torch.Generator().manual_seed(seed), sign * self._step_of_coordinates
            with suppress(Exception):  # the shift may leave the op's domain
                found.append(oracle(changed(values, partial(shift, rng, step))))
        return found

    def _of_cancelled_terms(self, evidence: Evidence) -> float:
        """A model that is sure of itself has a tiny loss, as a difference of large terms.

        Inputs of the other sign show how large those are.
        """
        terms = wide(evidence.mirrored).abs() if evidence.mirrored is not None else torch.zeros(0)
        terms = terms[self._is_usual(terms)]
        share = _ROUNDINGS_OF_TERMS * min(self.epsilon, torch.finfo(torch.float32).eps)
        largest = float(terms.max()) if terms.numel() else 0
        return super()._of_cancelled_terms(evidence) + share * largest

    def wrong_at_ties(self, label: str, tie: Tie) -> Tensor:
        """A large tensor always has some ties, and those must not hide a fault."""
        if tie.expected.is_complex():
            raise Inconclusive(f"{label} is complex, and has elements at a tie")
        actual, stack = wide(tie.actual), torch.stack([*map(wide, (tie.expected, *tie.others))])
        low, high = stack.aminmax(dim=0)
        largest = low.abs().maximum(high.abs())
        slack = 4 * (self.least_allowance(tie.expected) + self.epsilon * largest)
        is_unmet = tie.is_off | (tie.jumps & ((actual < low - slack) | (actual > high + slack)))
        is_wrong = is_unmet & (actual.abs() > 2 * largest.nan_to_num(0).max())
        if label in self.gradients_of:
            # It may go to any element of the input that is as large as one in a tie.
            sizes = wide(self.gradients_of[label]).abs()
            is_wrong |= is_unmet & ~torch.isin(sizes, sizes[tie.jumps].unique())
            is_tied = (tie.jumps | tie.is_off) & stack.isfinite().all(0)
            sums, allowed = stack[:, is_tied].sum(1), self.epsilon * stack[0, is_tied].abs().sum()
            if not is_wrong.any() and sums.max() - sums.min() <= 8 * allowed:
                # It is only shared out in other ways, as by a maximum.
                is_lost: Tensor = (actual[is_tied].sum() - sums[0]).abs() > allowed + slack[
                    is_tied
                ].norm()
                return is_tied & (actual != stack[0]) & is_lost
        if is_unmet.any() and not is_wrong.any():
            raise Inconclusive(f"{label} differs in elements that may be part of a tie")
        return is_wrong


class AroundOldResults(OfRealInputs):
    """The op itself shows how it magnifies an error, but can't vouch for its own results."""

    nudges_zeros = False

    def _oracle_shows_coordinates(self, expected: Tensor, exact: Tensor) -> bool:
        return True  # so none are allowed for

    def explained(self, pick: Callable[[Values], Any], actual: Tensor, is_wrong: Tensor) -> Tensor:
        return torch.zeros_like(is_wrong)

    def allowance(self, expected: Tensor, evidence: Evidence) -> tuple[Tensor, Tensor]:
        allowed, jumps = super().allowance(expected, evidence)
        return allowed.where(~jumps, self.least_allowance(expected)), torch.zeros_like(jumps)

    @cached_property
    def evidence(self) -> Evidence:
        own = super().evidence
        unmoved = own.again or {}  # the op's own results, where `exact` may be the old ones
        exact, old = by_label(unmoved, unmoved), by_label(self.expected, self.expected)

        def moved(results: Values) -> Values:
            found = by_label(results, results)
            shifts = {
                label: wide(one) + (wide(found[label]) - wide(exact[label])).nan_to_num(0, 0, 0)
                for label, one in old.items()
                if is_floating(one) and label in found and label in exact
                if found[label].shape == exact[label].shape == one.shape
            }
            return replaced(self.expected, shifts)

        nudged = [(moved(up), moved(down)) for up, down in own.nudged]
        return replace(own, exact=self.expected, nudged=nudged, again=None)
