"""Checks of `derivatives` and `tangents` against finite differences."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd.gradcheck import GradcheckError

from opgen.conformance.outcome import NotApplicable, Skip
from opgen.conformance.samples import Samples
from opgen.conformance.subject import Subject, Values, all_tensors, is_floating
from opgen.model.project import Op

_UNCLAIMED = re.compile(r"derivative.* is not implemented|which is non_differentiable")
_SINGLE_PRECISION = {"eps": 2e-3, "atol": 1e-2, "rtol": 1e-2}


def backward_inputs(op: Op) -> tuple[str, ...]:
    if op.is_implicit and not op.schema.mutated:
        return op.autograd.inputs
    return op.autograd.covered_by_derivatives


def requiring_grad(op: Op, values: Values) -> Values:
    """Only the arguments that change."""
    names = (name for name in backward_inputs(op) if is_floating(values[name]))
    return {name: values[name].detach().requires_grad_() for name in names}


def differentiable_results(op: Op, results: Values) -> list[torch.Tensor]:
    claimed = {name: v for name, v in results.items() if name not in op.autograd.non_differentiable}
    return [tensor for tensor in all_tensors(claimed) if is_floating(tensor)]


def with_gradients(
    subject: Subject, values: Values, function: Callable[..., Any] | None = None
) -> Values:
    """The results, and the gradient of every input that has a formula."""
    leaves = requiring_grad(subject.op, values)
    results = subject.run(values | leaves, function)
    outputs = [t for t in differentiable_results(subject.op, results) if t.requires_grad]
    if not outputs:
        return results
    seeds = [torch.arange(t.numel()).cos().view(t.shape).to(t) for t in outputs]
    try:
        gradients = torch.autograd.grad(outputs, list(leaves.values()), seeds, allow_unused=True)
    except NotImplementedError as error:
        if subject.op.is_implicit and _UNCLAIMED.search(str(error)):
            return results
        raise
    return results | {
        f"the gradient of {name}": torch.zeros_like(leaf) if gradient is None else gradient
        for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True)
    }


def backward(subject: Subject, samples: Samples) -> None:
    names = backward_inputs(subject.op)
    # What is saved depends on which inputs need a gradient.
    subsets = [names, *((name,) for name in names if len(names) > 1)]
    _differences(subject, samples, subsets, torch.autograd.gradcheck, subject.op.is_implicit)


def forward(subject: Subject, samples: Samples) -> None:
    op = subject.op
    names = backward_inputs(op) if op.is_implicit else op.autograd.covered_by_tangents
    modes = {"check_forward_ad": True, "check_backward_ad": False, "check_undefined_grad": False}
    _differences(subject, samples, [names], torch.autograd.gradcheck, op.is_implicit, **modes)


def second_order(subject: Subject, samples: Samples) -> None:
    names = backward_inputs(subject.op)
    _differences(subject, samples, [names], torch.autograd.gradgradcheck, may_be_unclaimed=True)


def _differences(
    subject: Subject,
    samples: Samples,
    subsets: Iterable[tuple[str, ...]],
    check: Callable[..., bool],
    may_be_unclaimed: bool,
    **options: Any,
) -> None:
    subsets = [names for names in subsets if names]
    if not subsets or subject.op.is_random:
        raise NotApplicable
    has_run = False
    for values in samples.filled():
        for names in subsets:
            present = [name for name in names if is_floating(values[name])]
            if present and differentiable_results(subject.op, subject.run(values)):
                try:
                    _check_inputs(subject, values, present, check, options)
                except NotImplementedError as error:
                    if may_be_unclaimed and _UNCLAIMED.search(str(error)):
                        raise NotApplicable from None
                    raise
                has_run = True
    if not has_run:
        raise NotApplicable


def _check_inputs(
    subject: Subject, values: Values, names: list[str], check: Callable[..., bool], options: Values
) -> None:
    def function(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = subject.run(values | dict(zip(names, inputs, strict=True)))
        outputs = differentiable_results(subject.op, results)
        # gradcheck's fast mode loses its place when an output is outside the graph.
        zero = inputs[0].flatten()[:0].sum().real
        return tuple(t if t.requires_grad else t + zero.to(t.dtype) for t in outputs)

    inputs = [values[name].clone().requires_grad_() for name in names]
    precision = max(torch.finfo(tensor.dtype).eps for tensor in (*inputs, *function(*inputs)))
    if precision > 1e-6:
        raise Skip("finite differences need float32 or float64")
    is_single = precision > 1e-15
    if is_single:
        options = options | _SINGLE_PRECISION
    nondeterministic = any(kernel.is_nondeterministic for kernel in subject.op.kernels)
    slack = 1e3 * precision * (inputs[0].is_cuda or nondeterministic)
    try:
        # Fast mode widens its tolerance with the size, which single precision can't afford.
        check(function, inputs, fast_mode=not is_single, nondet_tol=slack, **options)
    except GradcheckError as error:
        problem = str(error).splitlines()[0].rstrip(",")
        raise AssertionError(f"with inputs ({', '.join(names)}): {problem}") from None
