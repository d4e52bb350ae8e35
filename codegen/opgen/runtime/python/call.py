"""One call of an op, as its rules see it. Round a C++ kernel, inputs.cpp makes the same checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from .description import ANY, Form, Group, Op, Parameter
from .values import equal, holds, labelled, laid_out, may_hold, show, show_tensor, stretches


@dataclass(frozen=True)
class Plan:
    """A result, before it exists. plans.py has those of the other rules."""

    dtype: torch.dtype | None = None
    shape: tuple[Any, ...] = ()
    order: Sequence[int] = ()  # of its dims in memory, if it is not contiguous

    def allocate(self, call: "Call", arguments: Sequence[Any]) -> Any:
        if not self.order:
            return torch.empty(size=self.shape, dtype=self.dtype, device=call.device)
        return torch.empty_permuted(self.shape, [*self.order], dtype=self.dtype, device=call.device)

    def conform(self, call: "Call", result: Parameter, value: Any, arguments: Sequence[Any]) -> Any:
        """Tracing trusts the rule, so a result that differs is an error, or gets its strides."""
        return laid_out(self.verify(call, result, value), self.order)

    def verify(self, call: "Call", result: Parameter, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            call.refuse_result(result, value)
        if value.dtype != self.dtype or not holds(equal(value.shape, self.shape)):
            call.refuse_result(result, value, f", here {show_tensor(self.dtype, self.shape)}")
        if value.device.type != call.device.type:
            call.fail(f"the kernel returned {result.name} on {value.device}, not on {call.device}")
        return value


class Call:
    suffix = ""  # `[2]`, while each list stands for that item

    def __init__(self, op: Op, values: dict[str, Any]) -> None:
        self.op = op
        self.values = values
        self.bound: dict[str, tuple[Any, str]] = {}  # with the argument that bound each
        self.batch: list[Any] = []
        self.batch_ranks: dict[str, int] = {}  # of each tensor that has `...`
        self.expansions: dict[str, list[Any]] = {}  # the full shapes of those that lack some of it
        self.plans: dict[str, Plan | None] = {}
        self.device = torch.device("cpu")
        self.conditions_hold = False

    def fail(self, message: str) -> NoReturn:
        raise RuntimeError(f"{self.op.name}: {message}") from None

    def has(self, name: str) -> bool:
        return self.values[name] is not None

    def __getitem__(self, name: str) -> Any:
        if name in self.bound:
            return self.bound[name][0]
        if name not in self.values:
            self.fail(f"{name} has no value, since no tensor that binds it was given")
        if (value := self.values[name]) is None:
            self.fail(f"an expression needs {name}, which is None")
        return value

    def run(self, steps: Sequence[Any]) -> None:
        try:
            for step in steps:
                if step:
                    step(self)
        except ZeroDivisionError:
            self.fail("an expression divides by zero")
        except OverflowError:
            self.fail("an expression overflows")

    def bind_dims(self) -> dict[str, tuple[Any, str]]:
        self.run([self.op.bind])
        return self.bound

    def check(self) -> None:
        self._check_arguments()
        self.run([self.op.bind, self.op.require])
        self.conditions_hold = True
        self.run([self.op.bind if self.op.has_computed_dims else None, self.op.plan])

    def _check_arguments(self) -> None:
        first = ""
        for parameter in self.op.arguments:
            name, value = parameter.name, self.values[parameter.name]
            if parameter.length and value is not None and len(value) != parameter.length:
                self.fail(f"{name} must have {parameter.length} items, but got {show(value)}")
            if parameter.base == "Tensor" and value is None and not parameter.is_optional:
                self.fail(f"{name} must be a tensor, but got None")
            for label, tensor in labelled(name, value):
                if parameter.is_host_ok and tensor.is_cpu:
                    continue
                if not first:
                    first, self.device = name, tensor.device
                elif tensor.device != self.device:
                    self.fail(
                        f"{label} must be on the same device as {first}, {self.device},"
                        f" but is on {tensor.device}"
                    )
        if not first:
            devices = (self.values[p.name] for p in self.op.arguments if p.base == "Device")
            self.device = torch.device(next(filter(None, devices), self.device))

    def refuse(self, name: str, label: str, given: Any, why: str = "") -> NoReturn:
        rule = self.op.parameters[name].rule
        self.fail(f"{label} must be {rule}, but got {show(given)}" + (f": {why}" if why else ""))

    def refuse_result(self, result: Parameter, value: Any, more: str = "") -> NoReturn:
        gave = f"the kernel returned {show(value)} for {result.name}"
        self.fail(f"{gave}, whose rule is {result.rule}{more}")

    def match(self, name: str, forms: Sequence[Form]) -> None:
        """With no form, the argument must be None."""
        if self.has(name) != bool(forms):
            why = "" if forms else "it must be None"
            self.refuse(name, name + self.suffix, self.values[name], why)
        for label, tensor in labelled(name + self.suffix, self.values[name]):
            reasons = []
            for form in forms:
                before = self.bound.copy(), self.batch, self.batch_ranks.copy()
                why = self._fit(name, label, tensor, form, is_trial=True) if forms[1:] else ""
                if not (why := why or self._fit(name, label, tensor, form, is_trial=False)):
                    break
                reasons.append(why)
                self.bound, self.batch, self.batch_ranks = before
            else:
                self.refuse(name, label, tensor, ", or ".join(dict.fromkeys(reasons)))

    def _fit(self, name: str, label: str, tensor: torch.Tensor, form: Form, is_trial: bool) -> str:
        """What is wrong, or nothing. A trial commits no data-dependent size to the form."""
        agrees = may_hold if is_trial else holds
        shape = list(tensor.shape)
        fixed = sum(axis is not ... and not isinstance(axis, Group) for axis in form.axes)
        is_open = fixed < len(form.axes)
        if len(shape) < fixed or (len(shape) > fixed and not is_open):
            count = "1 dim" if fixed == 1 else f"{fixed} dims"
            return f"it must have at least {count}" if is_open else f"it must have {count}"
        if why := self._fit_dtype(name, tensor.dtype, form.dtype):
            return why
        rest, dim = len(shape) - fixed, 0
        for axis in form.axes:
            if callable(axis):
                axis = axis() if self.conditions_hold else ANY
            if isinstance(axis, Group):
                dims, _ = self.bound.setdefault(axis.name, (shape[dim : dim + rest], name))
                if not agrees(equal(dims, shape[dim : dim + rest])):
                    return f"{axis.name} is {show(dims)}"
            elif isinstance(axis, str):
                size, source = self.bound.setdefault(axis, (shape[dim], name))
                if not agrees(size == shape[dim]):
                    return f"{axis} is {size} in {source}"
            elif hasattr(axis, "fit"):
                if why := axis.fit(self, name, shape[dim], agrees):
                    return str(why)
            elif axis is not ANY and axis is not ... and not agrees(shape[dim] == axis):
                return f"dim {dim} must be {axis}"
            dim += rest if axis is ... or isinstance(axis, Group) else 1
        if form.axes and form.axes[0] is ...:
            self.batch_ranks[label] = rest
            return self._fit_batch(shape[:rest])
        return ""

    def _fit_dtype(self, name: str, dtype: torch.dtype, wanted: str | torch.dtype) -> str:
        if not isinstance(wanted, str):
            return "" if dtype == wanted else f"the dtype must be {show(wanted)}"
        allowed = self.op.dtypes.get(wanted, (dtype,))
        if wanted not in self.bound and dtype not in allowed:
            return f"{wanted} must be one of {show(allowed)[1:-1]}"
        bound, source = self.bound.setdefault(wanted, (dtype, name))
        return "" if dtype == bound else f"{wanted} is {show(bound)} in {source}"

    def _fit_batch(self, dims: list[Any]) -> str:
        joined = [1] * (len(dims) - len(self.batch)) + self.batch
        for index, size in enumerate(dims, len(joined) - len(dims)):
            if stretches(joined[index], size):
                joined[index] = size
            elif not stretches(size, joined[index]) and not holds(size == joined[index]):
                return f"its batch dims don't broadcast with {show(self.batch)}"
        self.batch = joined
        return ""

    def plan(self, name: str, form: Form, order: Sequence[int] = ()) -> None:
        dtype = self[form.dtype] if isinstance(form.dtype, str) else form.dtype
        shape: list[Any] = []
        for axis in form.axes:
            if axis is ... or isinstance(axis, Group):
                shape += self.batch if axis is ... else self[axis.name]
            else:
                shape.append(self[axis] if isinstance(axis, str) else axis)
        if not all(hasattr(size, "plan_class") or holds(size >= 0) for size in shape):
            rule = self.op.scratch.get(name) or self.op.parameters[name].rule
            self.fail(f"{name} is {rule}, which these arguments make {show_tensor(dtype, shape)}")
        kind = next((size.plan_class for size in shape if hasattr(size, "plan_class")), Plan)
        self.plans[name] = kind(dtype, tuple(shape), order)

    def plan_as(self, name: str, plan: Plan | None, _like: str = "") -> None:
        self.plans[name] = plan
