"""What happens round a kernel: inputs are laid out for it, and results allocated or verified."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import private
from .call import Call, Plan
from .description import Dynamic, Op, Parameter
from .memo import PLAIN_TENSORS
from .values import (
    LISTS,
    equal,
    holds,
    is_known,
    labelled,
    laid_out,
    map_tensors,
    show,
    show_tensor,
    tensors_in,
)


def checked_call(op: Op, values: dict[str, Any]) -> Call:
    """Check the arguments and plan the results. Afterwards, `values` are broadcast."""
    call = Call(op, values)
    call.check()
    for parameter in op.arguments if len(call.batch_ranks) > 1 else ():
        for label, tensor in labelled(parameter.name, values[parameter.name]):
            _plan_expansion(call, parameter, label, tensor)
    if call.expansions:
        values.update({name: expand(call, name, value) for name, value in values.items()})
        call.run([op.require])  # a condition may look at what has just changed
    for name, plan in call.plans.items():
        source = values[plan.like] if plan and plan.like else None
        if plan and isinstance(source, Tensor) and op.parameters[plan.like].arrives_contiguous:
            dtype = plan.dtype or source.dtype
            call.plans[name] = replace(plan, dtype=dtype, shape=source.shape, like="")
    return call


def _plan_expansion(call: Call, parameter: Parameter, label: str, tensor: Tensor) -> None:
    if label not in call.batch_ranks:
        return
    full = [*call.batch, *tensor.shape[call.batch_ranks[label] :]]
    if (holds if parameter.is_mutated else is_known)(equal(full, tensor.shape)):
        return
    if parameter.is_mutated:
        why = f"it is mutated, so it can't be broadcast to {show(full)}"
        call.refuse(parameter.name, label, tensor, why)
    call.expansions[label] = full


def expand(call: Call, label: str, value: Any) -> Any:
    if isinstance(value, LISTS):
        return [expand(call, f"{label}[{index}]", item) for index, item in enumerate(value)]
    return value.expand(call.expansions[label]) if label in call.expansions else value


def allocate(call: Call, plan: Plan | None, arguments: Sequence[Any]) -> Any:
    if plan is None:
        return None
    if plan.items is not None:
        return [allocate(call, item, arguments) for item in plan.items]
    options: dict[str, Any] = {"dtype": plan.dtype, "device": call.device}
    shape = [_new_size(size) if isinstance(size, Dynamic) else size for size in plan.shape]
    if plan.like:
        if call.op.parameters[plan.like].arrives_contiguous:
            options["memory_format"] = torch.contiguous_format
        source = arguments[call.op.positions[plan.like]]
        made = map_tensors(lambda tensor: torch.empty_like(tensor, **options), source)
    elif plan.order:
        made = torch.empty_permuted(shape, list(plan.order), **options)
    else:
        made = torch.empty(size=shape, **options)
    return made if plan.fill is None else prefilled(call, plan, made, arguments)


def prefilled(call: Call, plan: Plan, made: Any, arguments: Sequence[Any]) -> Any:
    for tensor in tensors_in(made):
        if isinstance(plan.fill, str):
            tensor.copy_(arguments[call.op.positions[plan.fill]])
        else:
            tensor.zero_() if repr(plan.fill) == "0" else tensor.fill_(plan.fill)
    return made


def _new_size(dynamic: Dynamic) -> Any:
    if isinstance(dynamic.bound, int) and dynamic.bound == 0:
        return 0
    size = torch.library.get_ctx().new_dynamic_size()
    if dynamic.bound is not None:
        holds(size <= dynamic.bound)  # `max=` refuses a bound that is itself symbolic
    return size


def conform(call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
    """Tracing trusts the rule, so a result that differs is an error, or gets its strides."""
    if result.name not in call.plans:
        if result.base == "Tensor" and not result.is_list and not isinstance(value, Tensor | None):
            call.fail(f"the kernel returned {type(value).__name__} for {result.name}, not a tensor")
        return value
    plan = call.plans[result.name]
    if plan is None:
        return None
    wanted = arguments[call.op.positions[plan.like]] if plan.like else plan.items
    if not isinstance(wanted, LISTS):
        return _conform_tensor(call, result, value, plan, wanted)
    if not isinstance(value, LISTS) or len(value) != len(wanted):
        call.fail(_mismatch(result, value))
    items = zip(value, plan.items or [plan] * len(value), wanted, strict=True)
    return [_conform_tensor(call, result, *item) for item in items]


def _mismatch(result: Parameter, value: Any) -> str:
    return f"the kernel returned {show(value)} for {result.name}, whose rule is {result.rule}"


def _conform_tensor(call: Call, result: Parameter, value: Any, plan: Any, source: Any) -> Any:
    if plan.like and source is None and value is None and result.has_optional_items:
        return None
    if not isinstance(value, Tensor) or (plan.like and source is None):
        call.fail(_mismatch(result, value))
    dtype = plan.dtype or source.dtype
    shape = source.shape if plan.like else plan.shape
    if value.dtype != dtype or value.dim() != len(shape) or not all(map(_fits, value.shape, shape)):
        is_dynamic = any(isinstance(size, Dynamic) for size in shape)
        here = "" if is_dynamic else f", here {show_tensor(dtype, shape)}"
        call.fail(_mismatch(result, value) + here)
    if value.device.type != call.device.type:
        call.fail(f"the kernel returned {result.name} on {value.device}, not on {call.device}")
    if not plan.like or call.op.parameters[plan.like].arrives_contiguous:
        return laid_out(value, plan.order)
    like = torch.empty_like(source, dtype=dtype, device=call.device)
    return value if is_known(equal(like.stride(), value.stride())) else like.copy_(value)


def _fits(size: Any, wanted: Any) -> bool:
    if isinstance(wanted, Dynamic):
        return wanted.bound is None or holds(size <= wanted.bound)
    return holds(size == wanted)


def own(results: list[Any], arguments: Sequence[Any]) -> None:
    """Make each result a tensor of its own, or autograd would write history on a shared one.

    The list must be all that the caller keeps of them: memory with another holder is copied.
    """
    for index in range(len(results)):
        if type(results[index]) in PLAIN_TENSORS:
            results[index] = results[index].data  # frees the original, unless the kernel keeps it
            if _needs_copy(results[index], arguments):
                results[index] = results[index].clone()
        elif isinstance(results[index], LISTS):
            results[index] = list(results[index])
            own(results[index], arguments)
        elif isinstance(results[index], Tensor) and _aliases(results[index], arguments):
            results[index] = results[index].clone()


def _needs_copy(tensor: Tensor, arguments: Sequence[Any]) -> bool:
    if tensor.is_conj() or tensor.is_neg() or not private.has_storage(tensor):
        return True
    holders = private.count_holders(tensor)
    return holders > 1 or (holders == 0 and _aliases(tensor, arguments))


def _aliases(tensor: Tensor, arguments: Sequence[Any]) -> bool:
    others = (other for argument in arguments for other in tensors_in(argument))
    return any(private.share_memory(tensor, other) for other in others)
