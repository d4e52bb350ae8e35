"""Fake kernels, and what wraps a kernel that is written in Python."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from . import caches, private
from .call import Call
from .description import Op
from .results import allocate, checked_call, conform, expand, own
from .values import map_tensors, show

Kernel = Callable[..., Any]
_MOST_SIGNATURES = 1024


def fake_kernel(op: Op) -> Kernel:
    def fake(*args: Any, **kwargs: Any) -> Any:
        caches.keep_tags()
        call = checked_call(op, op.gather(args, kwargs))
        arguments = list(call.values.values())
        for result in op.returns:
            if result.source and not result.is_optional and not call.has(result.source):
                call.fail(f"without {result.source}, no rule says what the op returns")
        return op.pack(
            [
                call.values[r.source] if r.source else allocate(call, call.plans[r.name], arguments)
                for r in op.returns
            ]
        )

    return fake


def python_kernel(op: Op, key: str, target: str, is_traced: bool = False) -> Kernel:
    """`target` is `package.module:function`. Tracing runs a traced kernel, in place of a fake."""
    runner = _Runner(op, key, target)
    is_nondeterministic, count = key in op.nondeterministic, len(op.arguments)
    if is_traced:
        caches.add_sources(runner.module_name)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = args if len(args) == count else tuple(op.gather(args, kwargs).values())
        call = runner.check(arguments)
        if is_nondeterministic:
            alert_not_deterministic(op)
        if is_traced and torch.compiler.is_compiling():
            caches.add_sources(runner.module_name, runner.function())
            caches.keep_tags()
        if op.is_implicit:  # the ops inside are its meaning, so autograd and autocast see them
            return runner.run(call, arguments)
        return run_plainly(runner.run, call.device, call, arguments)

    return kernel


def run_plainly(function: Kernel, device: torch.device | None, *args: Any) -> Any:
    """Run a kernel with grad mode and autocast off, and with its device as the current one."""
    was_enabled = torch.is_grad_enabled()
    private.set_grad_enabled(False)
    try:
        if device == _CPU and not private.is_any_autocast_enabled():
            return function(*args)
        with private.without_autocast(), torch.accelerator.device_index(_index_to_set(device)):
            return function(*args)
    except (MemoryError, RuntimeError) as error:
        # Only the allocators of accelerators raise this class themselves.
        if isinstance(error, MemoryError) or "DefaultCPUAllocator: " in str(error):
            raise torch.OutOfMemoryError(str(error)) from error
        raise
    finally:
        private.set_grad_enabled(was_enabled)


_CPU = torch.device("cpu")


def _index_to_set(device: torch.device | None) -> int | None:
    if device is None or device.index is None or torch.accelerator.device_count() < 2:
        return None
    accelerator = torch.accelerator.current_accelerator()
    return device.index if accelerator and accelerator.type == device.type else None


class _Runner:
    def __init__(self, op: Op, key: str, target: str) -> None:
        self.op = op
        self.where = f"its {key} kernel, {target}"
        self.module_name, _, function_name = target.partition(":")
        self.module = cache(lambda: importlib.import_module(self.module_name))
        self.find = attrgetter(function_name)
        self.calls: dict[Any, Call] = {}  # by signature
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

    def check(self, arguments: Sequence[Any]) -> Call:
        """The rules run once for arguments that look the same to them."""
        try:
            signature = self.op.signature(*arguments) if self.op.signature else ()
            return self.calls[signature]
        except KeyError:
            is_known = True
        except (TypeError, AttributeError, RuntimeError):  # symbolic, None, or not strided
            is_known = False
        call = checked_call(self.op, dict(zip(self.op.parameters, arguments, strict=False)))
        call.values = {}
        if is_known:
            if len(self.calls) >= _MOST_SIGNATURES:
                self.calls.clear()
            self.calls[signature] = call
        return call

    def run(self, call: Call, given: Sequence[Any]) -> Any:
        op, arguments = self.op, list(given)
        if call.expansions:
            arguments = [expand(call, *pair) for pair in zip(op.parameters, given, strict=False)]
        for index in self.contiguous:
            value = arguments[index]
            is_single = type(value) is Tensor
            arguments[index] = value.contiguous() if is_single else map_tensors(_contiguous, value)
        results = self._invoke(call, arguments)
        if not op.is_implicit:
            own(results, arguments)
        if not op.mutated:
            return op.pack(results)
        for name in op.mutated:
            _copy_back(given[op.positions[name]], arguments[op.positions[name]])
        return op.with_mutated(results, dict(zip(op.parameters, given, strict=False)))

    def _invoke(self, call: Call, arguments: list[Any]) -> list[Any]:
        """A value for each return; None for one that is an argument."""
        op, function = self.op, self.function()
        args, kwargs = arguments, {}
        if self.keywords:
            args = arguments[: self.positional]
            kwargs = dict(zip(self.keywords, arguments[self.positional :], strict=True))
        if op.is_structured:
            results = [allocate(call, call.plans.get(r.name), arguments) for r in op.returns]
            outputs = (v for r, v in zip(op.returns, results, strict=True) if not r.is_mutated)
            function(*args, *outputs, **kwargs)
        else:
            results = self._unpack(call, function(*args, **kwargs))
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
        if isinstance(returned, list | tuple) and len(returned) == count:
            return list(returned)
        if self.fresh:
            call.fail(f"the kernel returned {show(returned)}, not {count} values")
        return [None] * count


def _contiguous(tensor: Tensor) -> Tensor:
    return tensor.contiguous()


def _copy_back(original: Any, copy: Any) -> None:
    if isinstance(original, list | tuple):
        for pair in zip(original, copy, strict=True):
            _copy_back(*pair)
    elif copy is not original:
        original.copy_(copy)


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
