"""`fallback`: an op's reference, in place of a kernel or a derivative that it lacks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor

from . import private
from .call import Call
from .derivative import Derivative
from .description import Op, Step
from .kernels import python_kernel
from .library import Library
from .lists import replaced
from .new_values import new_values
from .stand_in import either
from .traced import traced
from .transposes import Tensors, among, derived, picked, pulled_back, transpose_of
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
    """As a composite kernel, it gets its arguments checked and laid out, and autograd sees it."""
    composite = replace(op, is_structured=False, is_implicit=True, signature=Op.signature)
    return traced(python_kernel(composite, "reference", op.reference))


def trace_reference(op: Op) -> None:
    """A compiled backward holds the reference's code, so the key of its cache must too."""
    _differentiable_reference(op)


def _results_of_reference(call: Derivative, varied: Tensors) -> Tensors:
    op, values = call.op, replaced(call.values, varied)
    values |= {name: map_tensors(Tensor.clone, values[name]) for name in op.mutated}
    returned = _differentiable_reference(op)(*(values[p.name] for p in op.arguments))
    values.update(zip((result.name for result in op.returns), op.unpack(returned), strict=True))
    results = by_label(values | new_values(op, values), op.outputs)
    for label in call.given.keys() - results.keys():
        call.fail(f"its reference, {op.reference}, gave no tensor for {label}")
    return results


def gradients_by_reference(inputs: Collection[str]) -> Step:
    def step(call: Derivative) -> None:
        point = picked(by_label(call.values, inputs), among(call.wanted, inputs))
        found = pulled_back(partial(_results_of_reference, call), point, dict(call.given))
        for label, gradient in found.items():
            call.add(label, gradient)

    return step


def tangents_by_reference(inputs: Collection[str], results: Collection[str]) -> Step:
    return transpose_of(gradients_by_reference(inputs), inputs, results)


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
