"""Fake kernels, and what wraps a kernel that is written in Python."""

import importlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from . import caches, private
from .call import Call
from .description import Op
from .memo import PLAIN_TENSORS, UNKNOWN, remember
from .results import allocate, checked_call, conform, expand, is_own, own
from .values import LISTS, laid_out, map_tensors, show, tensors_in

Kernel = Callable[..., Any]


def fake_kernel(op: Op) -> Kernel:
    def fake(*args: Any, **kwargs: Any) -> Any:
        caches.update_key()
        call = checked_call(op, op.gather(args, kwargs))
        arguments = list(call.values.values())
        for result in op.returns:
            if result.source and not result.is_optional and not call.has(result.source):
                call.fail(f"without {result.source}, no rule says what the op returns")
        made = [allocate(call, result.name, arguments) for result in op.returns]
        return op.with_mutated(made, call.values)

    return fake


def python_kernel(op: Op, key: str, target: str, through: Kernel | None = None) -> Kernel:
    """`target` is `package.module:function`."""
    runner, count = _Runner(op, key, target, through), len(op.arguments)
    prepared: dict[Any, Kernel] = {}

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = args if len(args) == count else tuple(op.gather(args, kwargs).values())
        try:
            run = prepared.get(signature := op.signature(*arguments))
        except UNKNOWN:
            run = signature = None
        if run is None:
            run = runner.prepare(arguments)
            if signature is not None:
                remember(prepared, signature, run)
        return run(arguments)

    vars(kernel).update(runner=runner, prepare=lambda _keys, arguments: runner.prepare(arguments))
    return kernel


def _run_plainly(function: Kernel, device: int | None, args: Any) -> Any:
    """Run a kernel with grad mode and autocast off, and with its device as the current one."""
    was_enabled = torch.is_grad_enabled()
    private.set_grad_enabled(False)
    try:
        is_dispatched = private.is_autograd_excluded()
        if device is None and not is_dispatched and not private.is_any_autocast_enabled():
            return function(*args)
        with (
            private.as_in_plain_code(),
            private.without_tangents(),
            private.without_autocast(),
            nullcontext() if device is None else torch.accelerator.device_index(device),
        ):
            return function(*args)
    except (MemoryError, RuntimeError) as error:
        raise_if_out_of_memory(error)
        raise
    finally:
        private.set_grad_enabled(was_enabled)


def raise_if_out_of_memory(error: Exception) -> None:
    # Only the allocators of accelerators raise this class themselves.
    if isinstance(error, MemoryError) or "DefaultCPUAllocator: " in str(error):
        raise torch.OutOfMemoryError(str(error)) from error


def _index_to_enter(device: torch.device) -> int | None:
    """None where the device is sure to be the current one."""
    if device.index is None or torch.accelerator.device_count() < 2:
        return None
    accelerator = torch.accelerator.current_accelerator()
    return device.index if accelerator and accelerator.type == device.type else None


def _import(module: str) -> Any:
    # The first call may be a traced one, and the module's own tensors must still be real.
    with private.without_dispatch_modes():
        return importlib.import_module(module)


class _Runner:
    def __init__(self, op: Op, key: str, target: str, through: Kernel | None) -> None:
        self.op, self.through = op, through  # which calls a kernel that has its own argument list
        self.where = f"its {key} kernel, {target}"
        self.is_nondeterministic = key in op.nondeterministic
        self.module_name, _, function_name = target.partition(":")
        self.module = cache(partial(_import, self.module_name))
        self.find = attrgetter(function_name)
        self.contiguous = [i for i, p in enumerate(op.arguments) if p.arrives_contiguous]
        self.keywords = [p.name for p in op.arguments if p.is_keyword_only]
        self.positional = len(op.arguments) - len(self.keywords)
        self.fresh = [result for result in op.returns if not result.is_mutated]

    def function(self) -> Any:
        """Looked up at each call: a package loads without Triton, and a reload takes effect."""
        try:
            return self.find(self.module())
        except (ImportError, AttributeError) as error:
            raise ImportError(f"{self.op.name}: can't import {self.where}: {error}") from error

    def prepare(self, arguments: Sequence[Any]) -> Kernel:
        """Check the arguments. The result runs the kernel on any that have their signature."""
        op = self.op
        call = checked_call(op, dict(zip(op.parameters, arguments, strict=False)))
        call.values = {}
        if op.is_implicit:  # the ops inside are its meaning, so autograd and autocast see them
            return partial(self._run, call)
        device = _index_to_enter(call.device)
        is_plain = self._passes_arguments_on(call, arguments)
        if op.mutated:
            run = self._for_no_result if is_plain and not op.returns else partial(self._run, call)
            return partial(self._write, run, device)
        if is_plain and len(op.returns) == len(call.plans) == 1:
            return self._for_one_result(call, device)
        return lambda given: _run_plainly(self._run, device, (call, given))

    def _write(self, run: Kernel, device: int | None, given: Sequence[Any]) -> Any:
        """The dispatcher counts the call as one write, however many the kernel makes."""
        mutated = (
            t for name in self.op.mutated for t in tensors_in(given[self.op.positions[name]])
        )
        written = tuple(tensor for tensor in mutated if not tensor.is_inference())
        versions = tuple(map(private.version_of, written))
        try:
            return _run_plainly(run, device, (given,))
        finally:
            private.set_versions(written, versions)

    def _passes_arguments_on(self, call: Call, arguments: Sequence[Any]) -> bool:
        orders = (one and one.order for one in (*self.op.arguments, *call.plans.values()))
        if self.keywords or self.is_nondeterministic or call.expansions or self.through:
            return False
        tensors = tensors_in([arguments[index] for index in self.contiguous])
        is_laid_out = all(type(t) in PLAIN_TENSORS and t.is_contiguous() for t in tensors)
        return is_laid_out and not any(orders) and not self.op.has_tensor_lists

    def _for_no_result(self, given: Sequence[Any]) -> None:
        self.function()(*given)  # whatever the kernel returns is dropped

    def _for_one_result(self, call: Call, device: int | None) -> Kernel:
        """`_run`, less the steps that such a call doesn't need."""
        result, is_structured = self.op.returns[0], self.op.is_structured
        plan = call.plans[result.name]
        expected = plan and (plan.dtype, plan.shape, call.device)

        def fill(*given: Any) -> Any:
            self.function()(*given, out := plan and plan.allocate(call, given))
            return out

        def run(given: Sequence[Any]) -> Any:
            value = _run_plainly(fill if is_structured else self.function(), device, given)
            if type(value) is Tensor and (value.dtype, value.shape, value.device) == expected:
                value = value.contiguous().data
                if is_own(value):
                    return value
            results = [conform(call, result, value, given)]
            del value
            own(results, given)
            return results[0]

        return run

    def _run(self, call: Call, given: Sequence[Any]) -> Any:
        op, arguments = self.op, list(given)
        if self.is_nondeterministic:
            op.nondeterministic.alert()
        if call.expansions:
            arguments = [expand(call, *pair) for pair in zip(op.parameters, given, strict=False)]
        for index in self.contiguous:
            lay_out = partial(laid_out, order=op.arguments[index].order)
            arguments[index] = map_tensors(lay_out, arguments[index])
        results = self._invoke(call, arguments)
        if not op.is_implicit:
            own(results, arguments)
        if not op.mutated:
            return op.pack(results)
        for name in op.mutated:
            copy_back(given[op.positions[name]], arguments[op.positions[name]])
        return op.with_mutated(results, dict(zip(op.parameters, given, strict=False)))

    def _invoke(self, call: Call, arguments: list[Any]) -> list[Any]:
        """A value for each return; None for one that is an argument."""
        op, function, args = self.op, self.function(), arguments[: self.positional]
        kwargs = dict(zip(self.keywords, arguments[self.positional :], strict=True))
        allocated = op.returns if op.is_structured else ()
        results = [allocate(call, r.name, arguments) for r in allocated]
        if self.through:
            returned = self.through(call, function, arguments + results)
        else:
            outputs = (v for r, v in zip(allocated, results, strict=True) if not r.is_mutated)
            returned = function(*args, *outputs, **kwargs)
        results = results or self._unpack(call, returned)
        for index, result in enumerate(op.returns):
            if not result.is_mutated:
                if not op.is_implicit:
                    results[index] = conform(call, result, results[index], arguments)
            elif result.is_optional or arguments[op.positions[result.source]] is not None:
                results[index] = None
            elif results[index] is None:
                call.fail(f"without {result.source}, the kernel must return a tensor")
        return results

    def _unpack(self, call: Call, returned: Any) -> list[Any]:
        count = len(self.op.returns)
        if count < 2:
            return [returned] * count
        if isinstance(returned, LISTS) and len(returned) == count:
            return list(returned)
        if self.fresh:
            call.fail(f"the kernel returned {show(returned)}, not {count} values")
        return [None] * count


def copy_back(original: Any, copy: Any) -> None:
    for target, source in zip(tensors_in(original), tensors_in(copy), strict=True):
        if source is not target:
            target.copy_(source)
