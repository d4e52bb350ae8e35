"""`fallback`: an op's reference, in place of a kernel or a derivative that it lacks."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from . import private, private_extras
from .call import Call
from .derivative import Derivative, can_differentiate
from .description import Op, Step
from .kernels import python_kernel
from .library import Library
from .lists import replaced
from .new_values import new_values
from .randomness import without_randomness
from .stand_in import either
from .traced import composite_kernel, traced
from .transposes import Tensors, among, derived, picked, pulled_back, pushed_forward
from .values import by_label, map_tensors

Kernel = Callable[..., Any]
_FOR_ALL_DEVICES = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")


def reference_kernel(op: Op, warns: bool) -> Kernel:
    def through(call: Call, function: Kernel, arguments: Sequence[Any]) -> Any:
        if warns and call.device.type != "meta":
            _warn(f"{op.name} has no {call.device.type} kernel, so {op.reference} runs instead")
        args, kwargs = op.split(dict(zip(op.parameters, arguments, strict=False)))
        return function(*args, **kwargs)

    return python_kernel(replace(op, is_structured=False), "reference", op.reference, through)


@cache
def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


@cache
def _differentiable_reference(op: Op) -> Kernel:
    return traced(composite_kernel(op, "reference", op.reference))


def trace_reference(op: Op) -> None:
    """A compiled backward holds the reference's code, so the key of its cache must too."""
    _differentiable_reference(op)


def _run_reference(call: Derivative, varied: Tensors) -> tuple[Tensors, list[Any]]:
    """Its results, and the nodes that the mutated arguments had before."""
    op, values = call.op, replaced(call.values, varied)
    values |= {name: map_tensors(Tensor.clone, values[name]) for name in op.mutated}
    unchanged = [tensor.grad_fn for tensor in by_label(values, op.mutated).values()]
    returned = _differentiable_reference(op)(*(values[p.name] for p in op.arguments))
    values.update(zip((result.name for result in op.returns), op.unpack(returned), strict=True))
    return by_label(values | new_values(op, values), op.outputs), unchanged


def _results(
    call: Derivative, wanted: Collection[str], is_backward: bool, varied: Tensors
) -> Tensors:
    op = call.op
    results, unchanged = without_randomness(call, partial(_run_reference, call, varied))
    for label in set(wanted) - results.keys():
        call.fail(f"its reference, {op.reference}, gave no tensor for {label}")
    made = (
        t.requires_grad and not (t.grad_fn and t.grad_fn in unchanged) for t in results.values()
    )
    if is_backward and not any(made) and not _is_expected(call, varied):
        call.fail(f"its reference, {op.reference}, has no gradient. Does it run under no_grad?")
    return picked(results, wanted)


def _is_expected(call: Derivative, varied: Tensors) -> bool:
    """That no result has a history. It is, if they depend on other inputs than those that vary."""
    every = {n: t for n, t in by_label(call.values, call.op.inputs).items() if can_differentiate(t)}
    if every.keys() <= varied.keys():
        return False
    with private_extras.without_saved_tensor_hooks():
        torch.func.vjp(partial(_results, call, call.given, True), every)  # raises if not
    return True


def gradients_by_reference(inputs: Collection[str]) -> Step:
    def step(call: Derivative) -> None:
        point = picked(by_label(call.values, inputs), among(call.wanted, inputs))
        found = pulled_back(partial(_results, call, call.given, True), point, dict(call.given))
        for label, gradient in found.items():
            call.add(label, gradient)

    return step


def tangents_by_reference(inputs: Collection[str], results: Collection[str]) -> Step:
    def step(call: Derivative) -> None:
        varied, wanted = among(call.given, inputs), among(call.wanted, results)
        if varied and wanted:
            point, tangents = by_label(call.values, inputs), picked(call.given, varied)
            found = pushed_forward(partial(_results, call, wanted, False), point, tangents)
            for label, tangent in found.items():
                call.add(label, tangent)

    return step


def or_else(
    own: Step, other: Step, targets: Collection[str], library: Library, callees: Sequence[str]
) -> Step:
    """`own`, except where one of the ops that it calls lacks a kernel or a derivative."""

    def step(call: Derivative) -> None:
        if _lacks_kernel(call, library, callees):
            return other(call)
        incoming = {f"incoming {label}": tensor for label, tensor in call.given.items()}
        wanted = among(call.wanted, targets)

        def run(one: Step, tensors: Tensors) -> Tensors:
            given = dict(zip(call.given, picked(tensors, incoming).values(), strict=True))
            return derived(call, one, replaced(call.values, tensors), given, wanted)

        point = by_label(call.values, call.values) | incoming
        for label, term in either(partial(run, own), partial(run, other), point, wanted).items():
            call.add(label, term)

    return step


def _lacks_kernel(call: Derivative, library: Library, callees: Sequence[str]) -> bool:
    device = next(iter(call.given.values())).device
    key = private.key_of_device(device)
    for name in callees if device.type != "meta" else ():
        is_unbuilt = hasattr(library.kernels[name].get(key), "is_unbuilt")
        if is_unbuilt or not any(private.has_kernel(name, k) for k in (key, *_FOR_ALL_DEVICES)):
            instead = f"{call.op.name} takes its derivative from {call.op.reference}"
            _warn(f"{name} has no {device.type} kernel, so {instead}")
            return True
    return False
