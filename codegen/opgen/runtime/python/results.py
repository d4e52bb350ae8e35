"""What happens round a kernel: inputs are laid out for it, and results allocated or verified."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from . import private
from .call import Call
from .description import Op, Parameter
from .memo import PLAIN_TENSORS
from .values import LISTS, equal, holds, is_known, labelled, show, tensors_in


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


def allocate(call: Call, name: str, arguments: Sequence[Any]) -> Any:
    return (plan := call.plans.get(name)) and plan.allocate(call, arguments)


def conform(call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
    if result.name in call.plans:
        return (plan := call.plans[result.name]) and plan.conform(call, result, value, arguments)
    if result.base == "Tensor" and not result.is_list and not isinstance(value, Tensor | None):
        call.fail(f"the kernel returned {type(value).__name__} for {result.name}, not a tensor")
    return value


def own(results: list[Any], arguments: Sequence[Any]) -> None:
    """Make each result a tensor of its own, or autograd would write history on a shared one.

    The list must be all that the caller keeps of them: memory with another holder is copied.
    """
    for index in range(len(results)):
        if type(results[index]) in PLAIN_TENSORS:
            results[index] = results[index].data  # frees the original, unless the kernel keeps it
            if not is_own(results[index]):
                results[index] = results[index].clone()
        elif isinstance(results[index], LISTS):
            results[index] = list(results[index])
            own(results[index], [*arguments, *results[:index]])
        elif isinstance(made := results[index], Tensor):
            results[index] = (
                made.clone() if _aliases(made, [*arguments, *results[:index]]) else made
            )


def is_own(tensor: Tensor) -> bool:
    """Whether it is a plain tensor, in memory that torch allocated and that nothing else holds."""
    return not tensor.is_conj() and not tensor.is_neg() and private.has_own_memory(tensor)


def _aliases(tensor: Tensor, arguments: Sequence[Any]) -> bool:
    others = (other for argument in arguments for other in tensors_in(argument))
    return any(private.share_memory(tensor, other) for other in others)
