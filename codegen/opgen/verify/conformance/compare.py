"""Compares results with an oracle's, and says which element is worst."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opgen.runtime.python.values import show
from opgen.verify.conformance.outcome import Inconclusive
from opgen.verify.conformance.rounding import Evidence, Rounding, Tie
from opgen.verify.conformance.ties import tied_by_values, unattainable
from opgen.verify.mismatch import Expectation, Mismatch
from opgen.verify.sampling.subject import Values, is_floating, wide

_SHARE_NEAR_A_MIDDLE = 0.2  # well above what a product in bfloat16 moves across one


def assert_agrees(actual: Values, rounding: Rounding, context: str) -> float:
    """Return the worst error, as a share of what rounding allows."""
    found, op = _leaves(actual), rounding.subject.op
    # A function needn't return a `saved` result, nor a kernel make one that no formula will read.
    lacking = {name for name in op.saved if actual.get(name) is None}
    lacking |= op.testing.unchecked
    wanted = {name: value for name, value in rounding.expected.items() if name not in lacking}
    try:
        pairs = _leaves(wanted).items()
        return max((_share(n, found.get(n), value, rounding) for n, value in pairs), default=0)
    except Mismatch as mismatch:
        raise mismatch.within(context) from None


def _pick(label: str, results: Any) -> Any:
    return _leaves(results or {}).get(label)


def _evidence(label: str, rounding: Rounding) -> Evidence:
    whole, pick = rounding.evidence, partial(_pick, label)
    nudged = [(pick(up), pick(down)) for up, down in whole.nudged]
    again, mirrored, *grown = map(pick, (whole.again, whole.mirrored, *whole.grown))
    return Evidence(pick(whole.exact), nudged, whole.nudge, again, mirrored, grown)


def _leaves(results: Values) -> Values:
    leaves: Values = {}
    for name, value in results.items():
        if isinstance(value, list | tuple):
            leaves[f"the length of {name}"] = len(value)
            leaves |= _leaves({f"{name}[{index}]": item for index, item in enumerate(value)})
        else:
            is_float = isinstance(value, float)
            leaves[name] = torch.tensor(value, dtype=torch.float64) if is_float else value
    return leaves


def _share(label: str, actual: object, expected: object, rounding: Rounding) -> float:
    def mismatch() -> Mismatch:
        message = f"{label} is {show(actual)}, not {show(expected)}"
        return Mismatch(message, Expectation(label, expected))

    if not isinstance(actual, Tensor) or not isinstance(expected, Tensor):
        if type(actual) is type(expected) and actual == expected:
            return 0
        raise mismatch()
    if actual.dtype != expected.dtype:
        raise mismatch()
    actual, expected = actual.detach().to(expected.device), expected.detach()
    if actual.shape == expected.shape:
        if (share := rounding.share_of_least_allowance(actual, expected)) <= 1:
            return share
        if actual.itemsize > 1 and torch.equal(actual, expected):
            return 0
        if _is_near(actual, expected, least := rounding.least_allowance(expected)).all():
            _check_rounds_alike(label, actual, expected, rounding)
            return _worst_share(actual, [expected], least)
    evidence = _evidence(label, rounding)
    others = [evidence.exact, *(result for pair in evidence.nudged for result in pair)]
    if evidence.again is not None:
        others.append(evidence.again)
    if any(getattr(other, "shape", None) != expected.shape for other in others):
        if rounding.subject.op.has_data_dependent_shape:
            raise Inconclusive(
                "the results differ, but even their length hangs on a rounding or a tie:"
                " give inputs with no ties, in `test.values` or `samples`"
            )
        evidence = Evidence(expected, [], evidence.nudge)
    if actual.shape != expected.shape:
        raise mismatch()
    allowed, jumps = rounding.allowance(expected, evidence)
    is_mostly_jumps = jumps.numel() >= 16 and jumps.double().mean() > 0.9
    if rounding.epsilon < 1e-6 and is_mostly_jumps and not rounding.has_ties:
        jumps = torch.zeros_like(jumps)  # these are no ties: it depends on the very bits
    is_right = _is_near(actual, expected, allowed) | _is_near(actual, evidence.exact, allowed)
    is_index = expected.dtype in (torch.int32, torch.int64)
    if is_index:
        jumps = jumps | tied_by_values(expected, rounding.expected.values())
    is_wrong = ~is_right & ~jumps
    # The nudges break only some ties, so as many elements again may be part of one. A gradient
    # may go to any of the elements that tie.
    if is_wrong.sum() <= jumps.sum() or (rounding.has_kinks and jumps.any() and rounding.has_ties):
        tie = Tie(actual, expected, others, jumps, is_wrong)
        is_wrong = ~is_right & wide(actual).isnan()  # which is no way to break a tie
        for other in others if evidence.nudged else ():
            is_wrong &= wide(other).isfinite()
        if is_index and evidence.nudged and not is_right.all():
            is_wrong = unattainable(actual, [expected, *others], rounding, partial(_pick, label))
        if is_floating(expected) and jumps.any():
            at_ties = rounding.wrong_at_ties(label, tie)
            is_wrong |= at_ties
            allowed = allowed.where(~(at_ties & jumps), rounding.least_allowance(expected))
    if is_wrong.any():
        is_wrong &= ~rounding.explained(partial(_pick, label), actual, is_wrong)
    if is_wrong.any():
        raise differing(label, actual, expected, is_wrong, allowed)
    return _worst_share(actual, [expected, evidence.exact], allowed)


def _worst_share(actual: Tensor, right: list[Tensor], allowed: Tensor) -> float:
    """Of the elements that are within what is allowed. The others lie at a tie."""
    errors = torch.stack([(wide(actual) - wide(one)).abs() for one in right]).amin(0)
    shares = errors / allowed
    return float(shares.where(shares <= 1, 0).max()) if shares.numel() else 0


def _check_rounds_alike(label: str, actual: Tensor, expected: Tensor, rounding: Rounding) -> None:
    """A step of float8 is large. Only the few values near the middle of one may go either way."""
    if not is_floating(expected) or expected.itemsize > 1 or expected.numel() < 64:
        return
    is_off = (wide(actual) - wide(expected)).abs() > 0
    if is_off.double().mean() > _SHARE_NEAR_A_MIDDLE and not rounding.has_ties:
        raise differing(label, actual, expected, is_off).within("too many values round another way")


def _is_near(actual: Tensor, expected: Tensor, allowed: Tensor) -> Tensor:
    if not is_floating(actual):
        return actual == expected
    a, b = wide(actual), wide(expected)
    return (a == b) | (a.isnan() & b.isnan()) | (((a - b).abs() <= allowed) & b.isfinite())


def differing_bits(actual: Tensor, expected: Tensor) -> Tensor:
    def bytes_of(tensor: Tensor) -> Tensor:
        flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
        return flat.view(torch.uint8).view(len(flat), tensor.itemsize)

    return (bytes_of(actual) != bytes_of(expected)).any(1).view(actual.shape)


def differing(
    label: str, actual: Tensor, expected: Tensor, is_wrong: Tensor, allowed: Tensor | None = None
) -> Mismatch:
    error = (wide(actual) - wide(expected)).abs().nan_to_num(float("inf"))
    flat = error.where(is_wrong, -1).argmax()
    index = tuple(int(i) for i in torch.unravel_index(flat, error.shape)) if error.dim() else ()
    ours, theirs = ((wide(t) if is_floating(t) else t)[index].item() for t in (actual, expected))
    digits = next((n for n in (6, 10) if f"{ours:.{n - 2}g}" != f"{theirs:.{n - 2}g}"), 17)
    values = f"is {ours:.{digits}g}, not {theirs:.{digits}g}"
    if not is_floating(expected):
        values = f"is {ours}, not {theirs}"
    elif allowed is not None and math.isfinite(abs(ours - theirs)):
        values += f" (rounding allows {float(allowed[index]):.1e})"
    count = f"{int(is_wrong.sum())} of {is_wrong.numel()} elements"
    expectation = Expectation(label, theirs, index, 0 if allowed is None else float(allowed[index]))
    return Mismatch(
        f"{label} differs in {count}: the worst, at {list(index)}, {values}", expectation
    )
