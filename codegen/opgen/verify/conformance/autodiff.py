"""An op's gradients and tangents, as autograd gives them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from opgen.model.project import Op
from opgen.runtime.python.values import by_label, labelled, replaced
from opgen.verify.sampling.subject import Subject, Values, changed, copied, is_floating

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]
GRADIENT_OF = "the gradient of "  # starts the label of one
_UNCLAIMED = re.compile(r"derivative.* is not implemented|which is non_differentiable")


def is_unclaimed(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) and _UNCLAIMED.search(str(error)) is not None


def backward_inputs(op: Op) -> tuple[str, ...]:
    if op.is_existing or (op.is_implicit and not op.schema.mutated):
        return op.autograd.inputs
    return op.autograd.covered_by_derivatives


def forward_inputs(op: Op) -> tuple[str, ...]:
    return backward_inputs(op) if op.has_own_autograd else op.autograd.covered_by_tangents


def floating(values: Values, names: Iterable[str]) -> Tensors:
    """The floating tensors among `names`, with a label for each item of a list."""
    return {label: t for label, t in by_label(values, names).items() if is_floating(t)}


def leaves_of(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}


def differentiable_results(op: Op, results: Values) -> Tensors:
    new_names = {name: new.name for name, new in op.autograd.new_values.items()}
    results = {new_names.get(name, name): value for name, value in results.items()}
    left_out = op.autograd.non_differentiable | op.testing.unchecked
    claimed = (name for name in results if name not in left_out)
    found = (pair for name in claimed for pair in labelled(name, results[name]))
    return {label: tensor for label, tensor in found if is_floating(tensor)}


def as_function(subject: Subject, values: Values) -> Function:
    """The op as a function of some of its tensors. The other arguments come from `values`."""
    return lambda inputs: differentiable_results(subject.op, subject.run(replaced(values, inputs)))


def weights_like(tensors: Tensors, seed: int = 0) -> Tensors:
    """Draw weights in sixteenths of either sign, which are exact in every dtype."""
    rng, weights = torch.Generator().manual_seed(seed), {}
    for name, tensor in tensors.items():
        sizes, signs = torch.randint(4, 18, (2, *tensor.shape, 2), generator=rng)
        parts = sizes / 16 * (signs % 2 * 2 - 1)
        weight = torch.view_as_complex(parts) if tensor.is_complex() else parts[..., 0]
        weights[name] = weight.to(tensor.device, tensor.dtype).contiguous()
    return weights


def given_gradients(
    outputs: Tensors, weights: Tensors, leaves: Tensors, **options: bool
) -> Tensors:
    """Those that autograd has, of the weighted sum of the outputs that have a weight."""
    used = [name for name in weights if outputs[name].requires_grad]
    if not used:
        return {}
    found = torch.autograd.grad(
        [outputs[name] for name in used],
        list(leaves.values()),
        [weights[name] for name in used],
        allow_unused=True,
        **options,
    )
    return {name: g for name, g in zip(leaves, found, strict=True) if g is not None}


def gradients(outputs: Tensors, weights: Tensors, leaves: Tensors, **options: bool) -> Tensors:
    """With zeros for those that it lacks. A faulty backward may write to the weights' copies."""
    found = given_gradients(outputs, changed(weights, copied), leaves, **options)
    return {n: found[n] if n in found else torch.zeros_like(leaf) for n, leaf in leaves.items()}


def given_tangents(function: Function, point: Tensors, direction: Tensors) -> dict[str, Any]:
    """Each output with its tangent, which may be None."""
    with forward_ad.dual_level():
        duals = {name: forward_ad.make_dual(point[name], t) for name, t in direction.items()}
        return {name: forward_ad.unpack_dual(t) for name, t in function(point | duals).items()}


def tangents(function: Function, point: Tensors, direction: Tensors) -> Tensors:
    pairs = given_tangents(function, point, direction)
    return {name: torch.zeros_like(p) if t is None else t for name, (p, t) in pairs.items()}


def with_gradients(
    subject: Subject, values: Values, function: Callable[..., Any] | None = None
) -> Values:
    """The results, and the gradient of every input that has a formula."""
    leaves = leaves_of(floating(values, backward_inputs(subject.op)))
    results = subject.run(replaced(values, leaves), function)
    outputs = differentiable_results(subject.op, results)
    if not leaves or not any(tensor.requires_grad for tensor in outputs.values()):
        return results
    try:
        found = gradients(outputs, weights_like(outputs), leaves)
    except NotImplementedError as error:
        if subject.op.is_implicit and is_unclaimed(error):
            return results
        raise
    return results | {GRADIENT_OF + name: gradient for name, gradient in found.items()}
