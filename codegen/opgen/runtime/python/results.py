"""What happens round a kernel: inputs are laid out for it, and results allocated or verified."""

from __future__ import annotations

from typing import Any

import torch

from . import private
from .call import Call, Plan
from .description import Dynamic, Parameter
from .values import equal, holds, is_known, map_tensors, show, show_tensor, tensors_in


def broadcast_inputs(call: Call) -> None:
    for parameter in call.op.arguments if call.batch_ranks else ():
        name, value = parameter.name, call.values[parameter.name]
        if isinstance(value, list | tuple):
            items = enumerate(value)
            call.values[name] = [_broadcast(call, parameter, f"{name}[{i}]", v) for i, v in items]
        else:
            call.values[name] = _broadcast(call, parameter, name, value)
    if len(call.batch_ranks) > 1 and call.op.require:
        call.op.require(call)  # a condition may look at what has just changed


def _broadcast(call: Call, parameter: Parameter, label: str, tensor: Any) -> Any:
    if label not in call.batch_ranks:
        return tensor
    full = [*call.batch, *tensor.shape[call.batch_ranks[label] :]]
    if (holds if parameter.is_mutated else is_known)(equal(full, tensor.shape)):
        return tensor
    if parameter.is_mutated:
        why = f"it is mutated, so it can't be broadcast to {show(full)}"
        call.refuse(parameter.name, label, tensor, why)
    return tensor.expand(full)


def allocate(call: Call, plan: Plan | None) -> Any:
    if plan is None:
        return None
    if plan.like:
        layout = torch.contiguous_format if _is_contiguous(call, plan) else torch.preserve_format
        like = torch.zeros_like if plan.zeros else torch.empty_like
        return map_tensors(lambda tensor: like(tensor, memory_format=layout), call[plan.like])
    shape = [_new_size(size) if isinstance(size, Dynamic) else size for size in plan.shape]
    create = torch.zeros if plan.zeros else torch.empty
    return create(shape, dtype=plan.dtype, device=call.device)


def _is_contiguous(call: Call, plan: Plan) -> bool:
    return not plan.like or call.op.parameters[plan.like].arrives_contiguous


def _new_size(dynamic: Dynamic) -> Any:
    if isinstance(dynamic.bound, int) and dynamic.bound == 0:
        return 0
    size = torch.library.get_ctx().new_dynamic_size()
    if dynamic.bound is not None:
        holds(size <= dynamic.bound)  # `max=` refuses a bound that is itself symbolic
    return size


def conform(call: Call, result: Parameter, value: Any) -> Any:
    """Tracing trusts the rule, so a result that differs is an error, or gets its strides."""
    if result.name not in call.plans:
        return value
    plan = call.plans[result.name]
    if plan is None:
        return None
    wanted = call[plan.like] if plan.like else None
    if not isinstance(wanted, list | tuple):
        return _conform_tensor(call, result, value, plan, wanted)
    if not isinstance(value, list | tuple) or len(value) != len(wanted):
        call.fail(_mismatch(result, value))
    pairs = zip(value, wanted, strict=True)
    return [_conform_tensor(call, result, item, plan, source) for item, source in pairs]


def _mismatch(result: Parameter, value: Any) -> str:
    return f"the kernel returned {show(value)} for {result.name}, whose rule is {result.rule}"


def _conform_tensor(call: Call, result: Parameter, value: Any, plan: Plan, source: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        call.fail(_mismatch(result, value))
    dtype, shape = (source.dtype, source.shape) if plan.like else (plan.dtype, plan.shape)
    if value.dtype != dtype or value.dim() != len(shape) or not all(map(_fits, value.shape, shape)):
        is_dynamic = any(isinstance(size, Dynamic) for size in shape)
        here = "" if is_dynamic else f", here {show_tensor(dtype, shape)}"
        call.fail(_mismatch(result, value) + here)
    if value.device.type != call.device.type:
        call.fail(f"the kernel returned {result.name} on {value.device}, not on {call.device}")
    if _is_contiguous(call, plan):
        return value.contiguous()
    like = torch.empty_like(source)
    return value if is_known(equal(like.stride(), value.stride())) else like.copy_(value)


def _fits(size: Any, wanted: Any) -> bool:
    if isinstance(wanted, Dynamic):
        return wanted.bound is None or holds(size <= wanted.bound)
    return holds(size == wanted)


def separate(call: Call, results: list[Any]) -> list[Any]:
    """The schema promises new tensors, and autograd would write its history on a shared one."""
    seen = [tensor for value in call.values.values() for tensor in tensors_in(value)]

    def own(tensor: torch.Tensor) -> torch.Tensor:
        is_shared = any(private.share_memory(tensor, other) for other in seen)
        seen.append(tensor.clone() if is_shared else tensor)
        return seen[-1]

    return [map_tensors(own, result) for result in results]
