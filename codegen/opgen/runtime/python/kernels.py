"""Fake kernels, and what wraps a kernel that is written in Python."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch

from . import private
from .call import Call
from .description import Op
from .results import allocate, broadcast_inputs, conform, separate
from .values import map_tensors, show, tensors_in


def fake_kernel(op: Op) -> Callable[..., Any]:
    def fake(*args: Any, **kwargs: Any) -> Any:
        call = Call(op, op.gather(args, kwargs))
        call.check()
        broadcast_inputs(call)
        return op.pack(
            [call[r.source] if r.source else allocate(call, call.plans[r.name]) for r in op.returns]
        )

    return fake


def python_kernel(op: Op, key: str) -> Callable[..., Any]:
    # Imported at the first call, so that a package with Triton kernels loads without Triton.
    @cache
    def function() -> Any:
        try:
            return pkgutil.resolve_name(op.python_kernels[key])
        except (ImportError, AttributeError) as error:
            where = f"its {key} kernel, {op.python_kernels[key]}"
            raise ImportError(f"{op.name}: can't import {where}: {error}") from error

    def kernel(*args: Any, **kwargs: Any) -> Any:
        call = Call(op, op.gather(args, kwargs))
        call.check()
        if key in op.nondeterministic:
            alert_not_deterministic(op)
        with ExitStack() as guards:
            # The ops inside an implicit composite are its meaning, so they see autocast.
            if not op.is_implicit:
                guards.enter_context(private.without_autocast())
            if key == "CUDA" or (call.device.type == "cuda" and torch.cuda.is_initialized()):
                guards.enter_context(torch.cuda.device(call.device))
            return op.pack(_run(call, function()))

    return kernel


def _run(call: Call, function: Callable[..., Any]) -> list[Any]:
    op = call.op
    broadcast_inputs(call)
    originals = dict(call.values)
    for parameter in op.arguments:
        if parameter.arrives_contiguous:
            value = call.values[parameter.name]
            call.values[parameter.name] = map_tensors(lambda tensor: tensor.contiguous(), value)

    fresh = [result for result in op.returns if not result.is_mutated]
    outputs = [allocate(call, call.plans[result.name]) for result in fresh if op.is_structured]
    args, kwargs = op.split(call.values)
    returned = function(*args, *outputs, **kwargs)
    if fresh and not op.is_structured:
        count = len(op.returns)
        if count > 1 and not (isinstance(returned, list | tuple) and len(returned) == count):
            call.fail(f"the kernel returned {show(returned)}, not {count} values")
        pairs = zip(op.returns, op.unpack(returned), strict=True)
        outputs = [value for result, value in pairs if not result.is_mutated]
    if not op.is_implicit:
        conformed = [conform(call, *pair) for pair in zip(fresh, outputs, strict=True)]
        outputs = separate(call, conformed)

    for name in (parameter.name for parameter in op.arguments if parameter.is_mutated):
        for original, copy in zip(
            *map(tensors_in, (originals[name], call.values[name])), strict=True
        ):
            if copy is not original:
                original.copy_(copy)
    return [originals[r.source] if r.is_mutated else outputs.pop(0) for r in op.returns]


def alert_not_deterministic(op: Op) -> None:
    if not torch.are_deterministic_algorithms_enabled():
        return
    message = (
        f"{op.name} does not have a deterministic implementation,"
        " but torch.use_deterministic_algorithms(True) is set"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)
