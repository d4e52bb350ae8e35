"""Judges a claimed derivative by finite differences.

Four points along a direction give a slope. How far they are from a parabola gives its error, which
is large at a kink, a tie or a jump. So those never count against a formula.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from opgen.verify.conformance.autodiff import Function, Tensors, weights_like
from opgen.verify.conformance.outcome import Inconclusive
from opgen.verify.conformance.rounding import epsilon
from opgen.verify.mismatch import Mismatch, Slope
from opgen.verify.sampling.subject import wide

# From weights for the outputs, to a function that gives the weighted slope along a direction.
Claim = Callable[[Tensors], Callable[[Tensors], float]]
# Of one tensor, that are tried singly: to find a fault, and to say where a known one is.
_ELEMENTS_TO_FIND, _ELEMENTS_TO_LOCATE = 12, 1024
_OFFSETS = (-1.0, -0.5, 0.5, 1.0)


class TooCoarse(Inconclusive):
    """The op runs in a dtype in which a small step is lost to rounding."""


def dot(weights: Tensors, tensors: Tensors) -> float:
    """The weighted sum of the tensors. An element of weight 0 is left out, even if it is NaN."""
    products = ((wide(w).conj() * wide(tensors[n])).real[w != 0] for n, w in weights.items())
    return sum(float(product.sum()) for product in products)


@dataclass(frozen=True)
class Verdict:
    claimed: float
    measured: float = math.nan
    is_wrong: bool = False
    doubt: float = math.inf  # relative, where the two agree
    step: float = 0


@dataclass(frozen=True)
class _Element:
    name: str
    label: str
    alone: Tensors  # 1 there, and 0 elsewhere


def _elements(name: str, tensor: Tensor, ranks: Tensor, most: int) -> Iterator[_Element]:
    for flat in ranks.flatten().argsort(descending=True)[:most].sort().values:
        index = [int(i) for i in torch.unravel_index(flat, tensor.shape)] if tensor.dim() else []
        units = {".real": 1, ".imag": 1j} if tensor.is_complex() else {"": 1}
        for part, unit in units.items():
            alone = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
            alone[tuple(index)] += unit
            yield _Element(name, f"{name}{index or ''}{part}", {name: alone})


class Differences:
    def __init__(self, function: Function, point: Tensors) -> None:
        self.function, self.point = function, point
        self.outputs = {name: tensor.detach() for name, tensor in function(point).items()}
        self.epsilon = epsilon([*point.values(), *self.outputs.values()])
        is_eight_bit = any(t.itemsize == 1 for t in (*point.values(), *self.outputs.values()))
        if self.epsilon > 1e-6 or is_eight_bit:
            raise TooCoarse("finite differences need float32 or float64")
        if self.epsilon < 1e-15 and self._works_in_float32():
            self.epsilon = torch.finfo(torch.float32).eps
        is_double = self.epsilon < 1e-15
        self.steps = (2**-17, 2**-11) if is_double else (2**-9, 2**-7)
        self.slack = 1e-5 if is_double else 1e-3
        self.has_judged = False

    def _works_in_float32(self) -> bool:
        """Whether the op computes in float32: its results are exact in that, or rise in steps."""
        floats = [tensor for tensor in self.outputs.values() if not tensor.is_complex()]
        if floats and all(torch.equal(tensor.float().double(), tensor) for tensor in floats):
            return True
        direction = weights_like(self.point, seed=1)
        slopes = self._slopes(direction, 2**-17 * self._scale(direction))
        if not slopes:
            return False
        far_left, left, right, far_right = (
            torch.cat([slope.flatten().abs() for slope in one.values()]) for one in slopes
        )
        is_rough = (far_left + far_right - left - right).abs() > 1e-5 * far_right
        return bool(5 * is_rough.sum() > (far_right > 0).sum())

    def _scale(self, direction: Tensors) -> float:
        """The size of the inputs, as a power of two so that a step is exact."""
        size = min(float(self.point[name].abs().mean()) or 1.0 for name in direction)
        if not size < 1e300:  # or it is NaN
            return 1.0
        scale = max(min(size, 1), size / 16)
        return float(2 ** round(math.log2(scale)))

    def _slopes(self, direction: Tensors, step: float) -> list[Tensors]:
        slopes = []
        for offset in _OFFSETS:
            moved = {n: self.point[n] + offset * step * along for n, along in direction.items()}
            try:
                outputs = self.function(self.point | moved)
            except Exception:  # the step has left the op's domain
                return []
            if any(outputs[name].shape != base.shape for name, base in self.outputs.items()):
                return []
            changes = {n: wide(outputs[n]) - wide(base) for n, base in self.outputs.items()}
            fixed = {n: outputs[n] == base for n, base in self.outputs.items()}  # or infinite
            slopes.append({n: c.where(~fixed[n], 0) / (offset * step) for n, c in changes.items()})
        return slopes

    def _noise(self, weights: Tensors, slopes: list[Tensors]) -> float:
        """What rounding the outputs may add to a change in their weighted sum."""
        total = 0.0
        for name, weight in weights.items():
            sizes = wide(self.outputs[name]).abs().nan_to_num(0, posinf=0)
            if sizes.numel():
                terms = wide(weight).abs() * (sizes + sizes.mean())
                total += float(terms[slopes[-1][name] != 0].norm() + terms.max())
        return 2 * self.epsilon * total

    def _scatter(self, weights: Tensors, direction: Tensors, step: float, slope: float) -> float:
        """How far much shorter steps land from the line, as they do where large terms cancel."""
        misses = [0.0]
        for short in (step / 16, step / 64):
            for offset, slopes in zip(_OFFSETS, self._slopes(direction, short), strict=False):
                misses.append(abs((dot(weights, slopes) - slope) * offset * short))
        return max(misses)

    def judge(self, claimed: float, weights: Tensors, direction: Tensors) -> Verdict:
        """A claim is wrong only if two steps give one slope, and it is another."""
        others: list[float] = []
        for step in (step * self._scale(direction) for step in self.steps):
            if not (slopes := self._slopes(direction, step)):
                continue
            far_left, left, right, far_right = (dot(weights, slope) for slope in slopes)
            measured = (left + right) / 2
            bend = abs(far_left + far_right - left - right)
            kink = abs(far_right - far_left - 2 * (right - left))
            error = 4 * (bend + kink) + 2 * self._noise(weights, slopes) / step
            if not any((far_left, left, right, far_right)):
                # Where large terms cancel, as in a loss of 0, their rounding may hide the change.
                moved = (self.point[name] for name in direction if self.point[name].numel())
                largest = max((float(tensor.abs().max()) for tensor in moved), default=0)
                error += 4 * self.epsilon * largest / step
            if not math.isfinite(error):
                continue
            gap = abs(claimed - measured) if math.isfinite(claimed) else math.inf
            if gap <= error + self.slack * abs(measured):
                doubt = max(error, gap) / abs(measured) if measured else float(gap > 0)
                if doubt < 0.05:
                    self.has_judged = True
                    return Verdict(claimed, measured, doubt=doubt)
            elif any(abs(other - measured) <= gap / 4 for other in others):
                is_noise = gap * step <= 4 * self._scatter(weights, direction, step, measured)
                return Verdict(claimed, others[-1], is_wrong=not is_noise, step=step)
            else:
                others.append(measured)
        return Verdict(claimed)

    def check(self, claim: Claim, weights: Tensors, names: list[str], is_thorough: bool) -> None:
        """One random direction decides, if it can. Single elements are slower, and say more."""
        along = claim(weights)
        direction = weights_like({name: self.point[name] for name in names}, seed=1)
        whole = self.judge(along(direction), weights, direction)
        if not whole.is_wrong and (whole.doubt < 1e-6 or not is_thorough):
            return
        most = _ELEMENTS_TO_LOCATE if whole.is_wrong else _ELEMENTS_TO_FIND
        for name in names:
            ranks = torch.rand(self.point[name].shape, generator=torch.Generator().manual_seed(0))
            for element in _elements(name, self.point[name], ranks, most):
                verdict = self.judge(along(element.alone), weights, element.alone)
                if verdict.is_wrong:
                    raise self._located(claim, weights, element, verdict)
        if whole.is_wrong:
            inputs = f"all of {', '.join(names)}"
            raise _mismatch("a weighted sum", weights, inputs, direction, whole)

    def _located(self, claim: Claim, weights: Tensors, by: _Element, weighted: Verdict) -> Mismatch:
        """Describe one wrong entry of the Jacobian, or else the weighted sum that is wrong."""
        slopes = self._slopes(by.alone, self.steps[-1] * self._scale(by.alone))
        if not slopes:
            return _mismatch("a weighted sum", weights, by.label, by.alone, weighted)
        for name in weights:
            ranks = slopes[-1][name].abs().cpu()
            for element in _elements(name, self.outputs[name], ranks, 4 * _ELEMENTS_TO_FIND):
                verdict = self.judge(claim(element.alone)(by.alone), element.alone, by.alone)
                if verdict.is_wrong:
                    return _mismatch(element.label, element.alone, by.label, by.alone, verdict)
        return _mismatch("a weighted sum", weights, by.label, by.alone, weighted)


def _mismatch(
    output: str, weights: Tensors, input: str, direction: Tensors, verdict: Verdict
) -> Mismatch:
    gap = abs(verdict.claimed - verdict.measured)
    allowed = gap / 2 if math.isfinite(gap) else abs(verdict.measured) + 1
    return Mismatch(
        f"the derivative of {output} by {input} is {verdict.claimed:.6g},"
        f" but finite differences give {verdict.measured:.6g}",
        Slope(weights, direction, verdict.measured, allowed, verdict.step / 2),
    )
