"""The plans of results whose rule is more than a dtype and a shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .call import Call, Plan
from .description import Parameter
from .values import LISTS, equal, holds, is_known, map_tensors, tensors_in


@dataclass(frozen=True)
class _DynamicPlan(Plan):
    def allocate(self, call: Call, arguments: Sequence[Any]) -> Any:
        shape = tuple(size.new() if isinstance(size, Dynamic) else size for size in self.shape)
        return Plan(self.dtype, shape, self.order).allocate(call, arguments)

    def conform(self, call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
        if not isinstance(value, Tensor) or (value.dtype, value.dim()) != (
            self.dtype,
            len(self.shape),
        ):
            call.refuse_result(result, value)
        for size, wanted in zip(value.shape, self.shape, strict=True):
            if not (wanted.allows(size) if isinstance(wanted, Dynamic) else holds(size == wanted)):
                call.refuse_result(result, value)
        return Plan(self.dtype, value.shape, self.order).conform(call, result, value, arguments)


@dataclass(frozen=True)
class Dynamic:
    """A length that depends on the data."""

    bound: Any = None
    plan_class = _DynamicPlan

    def allows(self, size: Any) -> bool:
        return self.bound is None or holds(size <= self.bound)

    def new(self) -> Any:
        if isinstance(self.bound, int) and self.bound == 0:
            return 0
        size = torch.library.get_ctx().new_dynamic_size()
        self.allows(size)  # `max=` refuses a bound that is itself symbolic
        return size


@dataclass(frozen=True)
class Like(Plan):
    source: str = ""  # the argument whose strides, or whose items, only a call itself shows
    new_dtype: torch.dtype | None = None

    def allocate(self, call: Call, arguments: Sequence[Any]) -> Any:
        options: dict[str, Any] = {"dtype": self.new_dtype, "device": call.device}
        if call.op.parameters[self.source].arrives_contiguous:
            options["memory_format"] = torch.contiguous_format
        source = arguments[call.op.positions[self.source]]
        return map_tensors(lambda tensor: torch.empty_like(tensor, **options), source)

    def conform(self, call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
        source = arguments[call.op.positions[self.source]]
        if not isinstance(source, LISTS):
            return self._conform_to(source, call, result, value)
        pairs = zip(source, _items(call, result, value, len(source)), strict=True)
        return [self._conform_to(model, call, result, item) for model, item in pairs]

    def _conform_to(self, model: Any, call: Call, result: Parameter, value: Any) -> Any:
        if model is None:
            is_right = value is None and result.has_optional_items
            return None if is_right else call.refuse_result(result, value)
        plan = Plan(self.new_dtype or model.dtype, model.shape)
        if call.op.parameters[self.source].arrives_contiguous:
            return plan.conform(call, result, value, ())
        plan.verify(call, result, value)
        like = torch.empty_like(model, dtype=plan.dtype, device=call.device)
        return value if is_known(equal(like.stride(), value.stride())) else like.copy_(value)


def plan_like(call: Call, name: str, source: str, dtype: torch.dtype | None = None) -> None:
    model, plan = call[source], Like(source=source, new_dtype=dtype)
    if (
        not isinstance(model, Tensor)
        or call.suffix
        or not call.op.parameters[source].arrives_contiguous
    ):
        return call.plan_as(name, plan, source)
    rank = call.batch_ranks.get(source)
    shape = model.shape if rank is None else (*call.batch, *model.shape[rank:])
    call.plan_as(name, Plan(dtype or model.dtype, shape), source)


@dataclass(frozen=True)
class Filled(Plan):
    empty: Plan = Plan()  # noqa: RUF009
    value: Any = None  # a number, or the name of the argument to copy

    def allocate(self, call: Call, arguments: Sequence[Any]) -> Any:
        return self.write(call, self.empty.allocate(call, arguments), arguments)

    def conform(self, call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
        return self.empty.conform(call, result, value, arguments)

    def write(self, call: Call, made: Any, arguments: Sequence[Any]) -> Any:
        for tensor in tensors_in(made):
            if isinstance(self.value, str):
                tensor.copy_(arguments[call.op.positions[self.value]])
            else:
                tensor.zero_() if repr(self.value) == "0" else tensor.fill_(self.value)
        return made


def fill(call: Call, name: str, value: Any) -> None:
    empty = call.plans[name] or Plan()
    call.plans[name] = Filled(empty.dtype, empty.shape, empty.order, empty, value)


@dataclass(frozen=True)
class Items(Plan):
    plans: Sequence[Plan | None] = ()

    def allocate(self, call: Call, arguments: Sequence[Any]) -> Any:
        return [plan and plan.allocate(call, arguments) for plan in self.plans]

    def conform(self, call: Call, result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
        pairs = zip(self.plans, _items(call, result, value, len(self.plans)), strict=True)
        return [plan and plan.conform(call, result, item, arguments) for plan, item in pairs]


def _items(call: Call, result: Parameter, value: Any, count: int) -> Any:
    is_right = isinstance(value, LISTS) and len(value) == count
    return value if is_right else call.refuse_result(result, value)
