"""How far two right results may differ, for one computation on one input.

The oracle runs again in float64, and on inputs that are nudged by a few roundings. That shows its
own error, how much it magnifies an error, and where a tie or a threshold makes it jump.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from opgen.model.testing import Between, Choices, parts_of
from opgen.runtime.python.private.dispatch import Overload
from opgen.runtime.python.private.modes import DispatchMode
from opgen.runtime.python.values import map_tensors
from opgen.verify.conformance.neighbours import growth, mirrored, varied
from opgen.verify.sampling.subject import (
    Subject,
    Values,
    all_tensors,
    changed,
    copied,
    is_floating,
    wide,
)

Oracle = Callable[[Values], Values]
_SINGLE = torch.finfo(torch.float32).eps
_PAIRS_OF_NUDGES = 3
_FEW = 32
_OWN_ERRORS = 16  # times the oracle's, that another order of operations may have
_TINY = 0.01  # a size, such as a real gradient's, beside which a nudge of a zero must shrink
_USUAL = 1e3  # times the size of the inputs
_CHUNK = 1 << 18  # elements, whose temporaries stay in a processor's cache
_WRITTEN_CONSTANTS = 1e-9  # a float64 kernel's are often given to ten digits


def epsilon(tensors: Iterable[Tensor]) -> float:
    """The epsilon of the coarsest floating dtype. Nothing is computed in an 8-bit one."""
    found = (t.dtype for t in tensors if is_floating(t) and t.itemsize > 1)
    return max((torch.finfo(dtype).eps for dtype in found), default=0.0)


def _typical(sizes: Tensor) -> float:
    """The root mean square of the finite sizes."""
    finite = sizes[sizes.isfinite()]
    return float(finite.norm()) / math.sqrt(max(finite.numel(), 1))


class _Float32AsFloat64(DispatchMode):
    """References often say `x.float()`, which would undo a run in float64."""

    def __torch_dispatch__(
        self,
        func: Overload,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = dict(kwargs or {})
        if func.namespace == "aten" and kwargs.get("dtype") is torch.float32:
            kwargs["dtype"] = torch.float64
        return func(*args, **kwargs)


def _without_float32(oracle: Oracle, values: Values) -> Values:
    with _Float32AsFloat64():  # type: ignore[no-untyped-call]
        return oracle(values)


@dataclass(frozen=True)
class Evidence:
    """What the oracle gave for one result."""

    exact: Any  # in float64, where it can
    nudged: list[tuple[Any, Any]]  # one way and the other
    nudge: float
    again: Any = None  # the same as `exact`, unless the oracle is erratic
    mirrored: Any = None  # for inputs of the other sign
    grown: Sequence[Any] = ()  # with the shortest dims repeated: as it is, nudged, and varied


@dataclass(frozen=True)
class Tie:
    """A floating result, of which some elements jump under a nudge."""

    actual: Tensor
    expected: Tensor
    others: Sequence[Tensor]  # that the oracle gave, on the nudged inputs too
    jumps: Tensor
    is_off: Tensor  # by more than rounding, though it didn't jump


class Rounding:
    nudges_zeros = True

    def __init__(
        self,
        subject: Subject,
        oracle: Oracle,
        values: Values,
        *,
        coarsest: float = 0.0,
        has_kinks: bool = False,
        expected: Values | None = None,
    ) -> None:
        """`coarsest` is the epsilon of a dtype that the op may work in, though no tensor has it.

        With `has_kinks`, as in a gradient, the results from both sides of a zero are right.
        `expected` is what the oracle gives, if that is known already.
        """
        self.subject, self.oracle, self.values = subject, oracle, values
        self.coarsest, self.has_kinks = coarsest, has_kinks
        self.expected = oracle(changed(values, copied)) if expected is None else expected
        self.inputs = list(all_tensors(values))
        self.epsilon = max(coarsest, epsilon([*self.inputs, *all_tensors(self.expected)]))

    @cached_property
    def has_ties(self) -> bool:
        """Whether many elements of an input are equal."""
        floats = (wide(tensor).abs() for tensor in self.inputs if is_floating(tensor))
        return any((t == 0).sum() > 1 or 2 * len(t.unique()) <= t.numel() > 1 for t in floats)

    def wrong_at_ties(self, label: str, tie: Tie) -> Tensor:
        """A drawn input can be made to have no ties, so there any value passes at one."""
        return torch.zeros_like(tie.jumps)

    def _is_usual(self, sizes: Tensor) -> Tensor:
        """Which sizes are near the inputs'. A mask's -1e9 says nothing of how the rest round."""
        return sizes <= _USUAL * max(min(self._input_sizes, default=1), 1)

    @cached_property
    def _input_sizes(self) -> list[float]:
        return [_typical(wide(tensor).abs()) for tensor in self.inputs if is_floating(tensor)]

    def least_allowance(self, expected: Tensor) -> Tensor:
        """The error of rounding the result, and of a long sum in float32 or better."""
        if not is_floating(expected):
            return torch.zeros_like(wide(expected))
        size = wide(expected).abs()
        share, floor = self._least_terms(expected, _typical(size[self._is_usual(size)]))
        return share * size + floor

    def _least_terms(self, expected: Tensor, typical: float) -> tuple[float, float]:
        """The least allowance is a share of an element's size, and a floor."""
        info, count = torch.finfo(expected.dtype), max(expected.numel(), 1)
        lengths = [n for t in self.inputs for n in (*t.shape, t.numel() / count)]
        of_sums = min(self.epsilon or info.eps, _SINGLE)
        if expected.dtype is torch.float64 and torch.equal(expected.float().double(), expected):
            of_sums = _SINGLE  # the oracle works in float32
        of_sums = max(4 * of_sums * math.sqrt(max([16, *lengths])), _WRITTEN_CONSTANTS)
        return info.eps + of_sums, info.eps * info.tiny + of_sums * typical

    def share_of_least_allowance(self, actual: Tensor, expected: Tensor) -> float:
        """The worst error, in few passes over memory. It is inf or NaN unless all is ordinary."""
        if not expected.is_floating_point() or expected.itemsize == 1 or not expected.numel():
            return math.inf
        dtype = torch.promote_types(expected.dtype, torch.float32)
        step = _CHUNK if expected.is_cpu else expected.numel()
        ours, theirs = (tensor.reshape(-1).split(step) for tensor in (actual, expected))
        squares = [float(torch.dot(*[part.to(dtype)] * 2)) for part in theirs]
        if not math.isfinite(sum(squares)):
            return math.inf
        share, floor = self._least_terms(expected, math.sqrt(sum(squares) / expected.numel()))
        worst: list[Tensor] = []
        for a, b, square in zip(ours, (part.to(dtype) for part in theirs), squares, strict=True):
            size = b.abs()
            if square > _USUAL**2 and size.amax() > _USUAL and not self._is_usual(size.amax()):
                return math.inf
            worst += torch.sub(a, b).div_(size.add_(floor / share)).aminmax()
        return float(torch.stack(worst).abs().max()) / share

    def allowance(self, expected: Tensor, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Return the error allowed in each element, and whether the oracle jumps there."""
        exact = wide(evidence.exact)
        is_usual = self._is_usual(exact.abs())
        size = exact.abs() + _typical(exact.abs()[is_usual])
        if evidence.mirrored is not None and exact.numel() < _FEW:
            # So few elements may all be small by chance, as where terms cancel.
            mirrored = _typical(wide(evidence.mirrored).abs())
            size = size.clamp(min=min(mirrored, max(self._input_sizes, default=0)))
        limit = math.sqrt(evidence.nudge) * size if is_floating(expected) else 0
        if evidence.again is not None and ((wide(evidence.again) - exact).abs() > limit).any():
            # It changes without a nudge, which is no rounding.
            return self.least_allowance(expected), torch.zeros_like(is_usual)
        slope, roughness = torch.zeros(2, *exact.shape, dtype=torch.float64, device=exact.device)
        for up, down in evidence.nudged:
            slope = slope.maximum((wide(up) - wide(down)).abs() / (2 * evidence.nudge))
            roughness = roughness.maximum((wide(up) + wide(down) - 2 * exact).abs())
        if not is_floating(expected):
            return torch.zeros_like(slope), (slope > 0) | (roughness > 0)
        jumps = exact.isfinite() & ~(roughness.maximum(slope * evidence.nudge) <= limit)
        is_usual &= ~jumps
        slope = slope + _typical(slope[is_usual])
        # Each of a few steps may round, and the oracle magnifies that as it does a nudge.
        of_steps = self.epsilon * (2 * slope + size)
        own = (wide(expected) - exact).abs().minimum(math.sqrt(max(self.epsilon, _SINGLE)) * size)
        of_oracle = 2 * (own + _typical(own[is_usual]))
        of_coordinates = self._step_of_coordinates * slope
        if self._oracle_shows_coordinates(expected, exact):
            of_coordinates = of_coordinates.minimum(_OWN_ERRORS * of_oracle)
        noise = roughness + 8 * _typical((roughness / size)[is_usual]) * size
        total = of_steps + of_coordinates + of_oracle + noise
        total = total + self._of_cancelled_terms(evidence)
        if self.has_kinks and not (exact.abs() > 1e-12).any():
            of_sums = 8 * min(self.epsilon, _SINGLE) * math.sqrt(self._longest)
            total = total + (2 * self.epsilon + of_sums) * self._size_of_gradients
        return self.least_allowance(expected) + total.nan_to_num(0), jumps

    @cached_property
    def _longest(self) -> int:
        return min(max((n for t in self.inputs for n in t.shape), default=1), 2048)

    @property
    def _step_of_coordinates(self) -> float:
        """A coordinate, such as an index plus an offset, is rounded at the size of its dim."""
        return min(self.epsilon, _SINGLE) * self._longest

    def _oracle_shows_coordinates(self, expected: Tensor, exact: Tensor) -> bool:
        """Whether to go by the oracle's own error. A drawn input has too few elements for that."""
        return False

    def explained(self, pick: Callable[[Values], Any], actual: Tensor, is_wrong: Tensor) -> Tensor:
        """Of the elements that are about to be reported, those that are right after all."""
        return torch.zeros_like(is_wrong)

    @cached_property
    def _size_of_gradients(self) -> float:
        """For one that is zero throughout, as where a softmax has one term, and still rounded."""
        others = (_typical(wide(tensor).abs()) for tensor in all_tensors(self.expected))
        return max(
            [*others, *(max(size, 1 / size) for size in self._input_sizes if size)], default=0
        )

    def _of_cancelled_terms(self, evidence: Evidence) -> float:
        """Along a dim of 1 or 2, a softmax's or a norm's terms cancel. Each is still rounded."""

        def largest(sizes: Tensor) -> float:
            return float(sizes.where(self._is_usual(sizes), 0).max()) if sizes.numel() else 0

        grown = [wide(one) for one in evidence.grown if isinstance(one, Tensor)]
        if len(grown) < 3 or grown[0].shape != grown[1].shape:
            return 0
        repeated, nudged, varied = grown
        term, inner = (
            max(largest(repeated.abs()), largest(varied.abs())),
            min(self.epsilon, _SINGLE),
        )
        magnified = inner * largest((nudged - repeated).abs()) / evidence.nudge
        return (2 * self.epsilon + 6 * inner) * term + min(magnified, math.sqrt(inner) * term)

    @cached_property
    def _widest(self) -> tuple[Oracle, Values, Values]:
        """The most exact way to run the oracle, its inputs, and what it gives."""
        # A random op would draw other numbers in another dtype.
        widenings = () if self.subject.op.draws_numbers else self._widenings()
        oracles: list[Oracle] = [partial(_without_float32, self.oracle), self.oracle]
        for widened, function in product(widenings, oracles):
            with contextlib.suppress(Exception):
                return function, widened, function(changed(widened, copied))
        return self.oracle, self.values, self.expected

    @cached_property
    def _nudge(self) -> float:
        return max(4 * _SINGLE, 2 * epsilon(all_tensors(self._widest[1])), 2 * self.coarsest)

    def nudged(self, pairs: int) -> list[tuple[Values, Values]]:
        """The oracle's results for inputs that are nudged one way and the other."""
        (oracle, values, _), found = self._widest, []
        for seed in range(pairs):
            with contextlib.suppress(Exception):  # the nudge may leave the op's domain
                both = (self._nudge, -self._nudge)
                up, down = (oracle(self._nudged(values, by, seed)) for by in both)
                found.append((up, down))
        return found

    @cached_property
    def evidence(self) -> Evidence:
        """What the oracle gives on wider, nudged and mirrored inputs, for all results at once."""
        (oracle, values, exact), nudged = self._widest, self.nudged(_PAIRS_OF_NUDGES)
        again, mirror, grown = None, None, []
        with contextlib.suppress(Exception):
            again = oracle(changed(values, copied))
            mirror = oracle(mirrored(values, self.subject.op))
        with contextlib.suppress(Exception):
            if grow := growth(self.subject, self.values):
                moved = self._nudged(values, self._nudge, seed=0)
                inputs = (grow(values), grow(moved), varied(grow(values), self.subject.op))
                grown = list(map(oracle, inputs))
        return Evidence(exact, nudged, self._nudge, again, mirror, grown)

    def _widenings(self) -> list[Values]:
        """The inputs with all floating tensors in float64, and with only the first dtype's."""
        first = next((t.dtype for t in self.inputs if is_floating(t)), None)
        every = changed(self.values, lambda t: wide(t) if is_floating(t) else t)
        some = changed(self.values, lambda t: wide(t) if t.dtype == first else t)
        return [every, some]

    def _nudged(self, values: Values, by: float, seed: int) -> Values:
        op, rng = self.subject.op, torch.Generator().manual_seed(seed)

        def factors(shape: Sequence[int]) -> Tensor:
            draws = torch.rand(2, *shape, generator=rng, dtype=torch.float64)
            return (draws[0] + 0.5).copysign(draws[1] - 0.5) * by + 1

        def nudge(tensor: Tensor, keeps_whole_numbers: bool) -> Tensor:
            if not is_floating(tensor) or tensor.itemsize == 1:
                return copied(tensor)
            exact = wide(tensor)
            moved = exact * factors(tensor.shape).to(tensor.device)
            are_tied = self.has_kinks or (exact == 0).sum() > 1  # as several zeros are
            if are_tied and self.nudges_zeros:
                scale = typical if 0 < (typical := _typical(exact.abs())) < _TINY else 1
                steps = (factors(tensor.shape) - 1).to(tensor.device)
                moved = moved.where(exact != 0, scale * steps)
            if keeps_whole_numbers:  # they may be indices or labels
                moved = exact.where(exact == exact.real.round(), moved)
            return moved.to(tensor.dtype)

        nudged = {}
        for name, value in values.items():
            domain = op.testing.values.get(name)
            if isinstance(domain, Choices):  # ties among these are meant
                nudged[name] = map_tensors(copied, value)
                continue
            keeps = bool(op.samples) or any(not isinstance(p, Between) for p in parts_of(domain))
            nudged[name] = map_tensors(partial(nudge, keeps_whole_numbers=keeps), value)
            if isinstance(value, float) and not value.is_integer() and not op.draws_numbers:
                nudged[name] = value * float(factors(()))
        return nudged
