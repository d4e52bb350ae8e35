"""`fallback`: an op's reference, in place of a kernel or a derivative that it lacks."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from ..errors import failure
from ..loading.library import Library
from ..mutation.new_values import new_values
from ..op import Kernel, Op
from ..private.autograd import without_saved_tensor_hooks
from ..private.dispatch import has_kernel, key_of_device
from ..values import Tensors, by_label, map_tensors, replaced
from .derivative import Derivative, Step
from .formulas import can_differentiate
from .randomness import without_randomness
from .stand_in import either
from .transposes import among, derived, picked, pulled_back, pushed_forward

_FOR_ALL_DEVICES = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")


def warn_of_reference(op: Op, device: torch.device) -> None:
    if device.type != "meta":
        _warn(f"{op.name} has no {device.type} kernel, so {op.reference} runs instead")


@cache
def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _run_reference(
    reference: Kernel, call: Derivative, varied: Tensors
) -> tuple[Tensors, list[object]]:
    """Gives the results, and the nodes that the mutated arguments had before."""
    op, values = call.op, replaced(call.values, varied)
    values |= {name: map_tensors(Tensor.clone, values[name]) for name in op.mutated}
    unchanged: list[object] = [t.grad_fn for t in by_label(values, op.mutated).values()]
    results = op.unpack(reference(*op.in_order(values)))
    values.update(zip((result.name for result in op.returns), results, strict=True))
    return by_label(values | new_values(op, values), op.derivatives.outputs), unchanged


def _results(
    reference: Kernel, call: Derivative, wanted: Collection[str], is_backward: bool, varied: Tensors
) -> Tensors:
    op = call.op
    results, unchanged = without_randomness(op, partial(_run_reference, reference, call, varied))
    for label in set(wanted) - results.keys():
        raise failure(op, f"its reference, {op.reference}, gave no tensor for {label}")
    made = (
        t.requires_grad and not (t.grad_fn and t.grad_fn in unchanged) for t in results.values()
    )
    if is_backward and not any(made) and not _may_lack_history(reference, call, varied):
        question = "Does it run under no_grad?"
        raise failure(op, f"its reference, {op.reference}, has no gradient. {question}")
    return picked(results, wanted)


def _may_lack_history(reference: Kernel, call: Derivative, varied: Tensors) -> bool:
    """The results may, if they depend only on other inputs than those that vary."""
    inputs = by_label(call.values, call.op.derivatives.inputs)
    every = {label: tensor for label, tensor in inputs.items() if can_differentiate(tensor)}
    if every.keys() <= varied.keys():
        return False
    with without_saved_tensor_hooks():  # this raises if they have no history even then
        torch.func.vjp(partial(_results, reference, call, call.incoming, True), every)
    return True


def gradients_by_reference(reference: Kernel, inputs: Collection[str]) -> Step:
    def step(call: Derivative) -> None:
        point = picked(by_label(call.values, inputs), among(call.wanted, inputs))
        function = partial(_results, reference, call, call.incoming, True)
        for label, gradient in pulled_back(function, point, dict(call.incoming)).items():
            call.add(label, gradient)

    return step


def tangents_by_reference(
    reference: Kernel, inputs: Collection[str], results: Collection[str]
) -> Step:
    def step(call: Derivative) -> None:
        varied, wanted = among(call.incoming, inputs), among(call.wanted, results)
        if varied and wanted:
            point, tangents = by_label(call.values, inputs), picked(call.incoming, varied)
            function = partial(_results, reference, call, wanted, False)
            for label, tangent in pushed_forward(function, point, tangents).items():
                call.add(label, tangent)

    return step


def or_else(
    own: Step, other: Step, targets: Collection[str], library: Library, callees: Sequence[Op]
) -> Step:
    """`own`, except where one of the ops that it calls lacks a kernel or a derivative."""

    def step(call: Derivative) -> None:
        if _lacks_kernel(call, library, callees):
            return other(call)
        incoming = {f"incoming {label}": tensor for label, tensor in call.incoming.items()}
        wanted = among(call.wanted, targets)

        def run(one: Step, tensors: Tensors) -> Tensors:
            given = dict(zip(call.incoming, picked(tensors, incoming).values(), strict=True))
            values = replaced(call.values, tensors)
            return derived(replace(call, values=values, incoming=given, wanted=wanted), one)

        point = by_label(call.values, call.values) | incoming
        for label, term in either(partial(run, own), partial(run, other), point, wanted).items():
            call.add(label, term)

    return step


def _lacks_kernel(call: Derivative, library: Library, callees: Sequence[Op]) -> bool:
    device = next(iter(call.incoming.values())).device
    key = key_of_device(device)
    for callee in callees if device.type != "meta" else ():
        has_any = any(has_kernel(callee.registered_name, one) for one in (key, *_FOR_ALL_DEVICES))
        if not has_any or (callee, key) in library.unbuilt:
            instead = f"{call.op.name} takes its derivative from {call.op.reference}"
            _warn(f"{callee.name} has no {device.type} kernel, so {instead}")
            return True
    return False
