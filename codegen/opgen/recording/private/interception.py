"""Puts an observer in front of an op, for all threads and callers, until it is taken away.

It sits at the Autograd key of each device, which is after autocast, and at BackendSelect, which
also sees inference mode, compiled graphs and the tensors inside wrappers. Other ops cost the same.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch

from opgen.model.devices import DEVICES
from opgen.model.project import IMPLICIT
from opgen.recording.private.state import is_plain, is_unobserved
from opgen.runtime.python.private.compiler import hidden_from_dynamo
from opgen.runtime.python.private.dispatch import (
    AFTER_BACKEND_SELECT,
    Keys,
    Overload,
    boxing_redispatcher,
    has_kernel,
    register_kernel,
)
from opgen.runtime.python.private.schemas import arguments_by_name
from opgen.runtime.python.values import tensors_in

_C: Any = torch._C
_LAST = "BackendSelect"
_Kernel = Callable[..., object]  # takes the dispatch keys, and then the arguments
_intercepted: set[str] = set()


class Observer(Protocol):
    def observe(self, run: Callable[[], object], values: dict[str, Any]) -> object:
        """Make the call, by `run`, and return what it does."""

    def pass_over(self, values: dict[str, Any], is_last: bool) -> None:
        """A tensor is not plain. Unless this is the last chance, the call comes again inside."""


class _Running(threading.local):
    def __init__(self) -> None:
        self.ops: set[Overload] = set()


_running = _Running()


@dataclass
class _Interception:
    op: Overload
    observer: Observer | None

    @hidden_from_dynamo
    def kernel(
        self, own: _Kernel, is_last: bool, keys: Keys, /, *args: object, **kwargs: object
    ) -> object:
        run, observer = partial(own, keys, *args, **kwargs), self.observer
        if observer is None or is_unobserved() or self.op in _running.ops:
            return run()
        values = arguments_by_name(self.op, args, kwargs)
        if not all(is_plain(tensor) for value in values.values() for tensor in tensors_in(value)):
            observer.pass_over(values, is_last)
            return run()
        _running.ops.add(self.op)
        try:
            return observer.observe(run, values)
        finally:
            _running.ops.discard(self.op)


@contextmanager
def intercepted(op: Overload, observer: Observer, sees_autograd: bool) -> Iterator[None]:
    """With `sees_autograd`, which is for opgen's own ops, the results have their history.

    A key that has a Python kernel can't simply be overridden: see the end. The Autograd key of a
    device has none in a generated op, but may in another.
    """
    name = op.name()
    if name in _intercepted:
        raise RuntimeError(f"{name} is already being watched or recorded")
    interception, is_composite = _Interception(op, observer), has_kernel(name, IMPLICIT)
    keys = [f"Autograd{key}" for key in DEVICES] if sees_autograd or is_composite else []
    kernels: dict[str, _Kernel] = {
        key: partial(interception.kernel, _computed_kernel(op, key), is_composite)
        for key in keys
        if sees_autograd or not (has_kernel(name, key) or _falls_through(name))
    }
    selector = _generated_selector(op)
    kernels[_LAST] = partial(interception.kernel, selector or _past_the_last_key(op), True)
    _intercepted.add(name)
    try:
        with _registered(op, kernels):
            yield
    finally:
        interception.observer = None
        _intercepted.remove(name)
        if selector:
            # Under a dispatch mode, torch runs the last Python kernel that a key was ever given.
            with _registered(op, {_LAST: selector}):
                pass


@contextmanager
def _registered(op: Overload, kernels: dict[str, _Kernel]) -> Iterator[None]:
    with ExitStack() as stack:
        library = torch.library.Library(op.namespace, "IMPL")
        stack.callback(library._destroy)
        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            for key, kernel in kernels.items():
                register_kernel(library, op.name(), key, kernel, with_keyset=True)
        yield


def _computed_kernel(op: Overload, key: str) -> _Kernel:
    kernel: _Kernel = _C._dispatch_get_computed_kernel_for_dispatch_key(
        op.name(), _C._dispatch_key_parse(key)
    ).call_boxed
    return kernel


def _falls_through(name: str) -> bool:
    return has_kernel(name, "Autograd") and bool(
        _C._dispatch_kernel_for_dispatch_key_is_fallthrough(name, _C.DispatchKey.Autograd)
    )


def _generated_selector(op: Overload) -> _Kernel | None:
    """The BackendSelect kernel that opgen's runtime gave the op, if any."""
    package = vars(getattr(torch.ops, op.namespace)).get("_opgen_owner")
    library = getattr(sys.modules.get(f"{package}._generated._ops"), "library", None)
    selectors: dict[str, _Kernel] = getattr(library, "selectors", {})
    return selectors.get(op.name())


def _past_the_last_key(op: Overload) -> _Kernel:
    if has_kernel(op.name(), _LAST):
        return _computed_kernel(op, _LAST)
    redispatch = boxing_redispatcher(op)
    return lambda keys, /, *a, **k: redispatch(keys & AFTER_BACKEND_SELECT, *a, **k)
