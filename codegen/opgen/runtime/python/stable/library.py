"""Defines a package's ops, and gives them every kernel that is not the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from .. import private
from ..description import Op, Parameter
from ..kernels import alert_not_deterministic
from ..library import Library
from ..loader import Origin, import_binary
from ..values import tensors_in
from .autocast import autocast_kernel
from .autograd import autograd_kernel
from .description import StableOp
from .shortcut import caller

_EXPLICIT = "CompositeExplicitAutograd"


class StableLibrary(Library):
    def _load(self, origin: Origin, ops: Sequence[Op]) -> ModuleType:
        described = [op for op in ops if isinstance(op, StableOp)]
        for op in described:
            self._define(op)
        binary = import_binary(origin)
        for op in described:
            self._add_kernels(op)
        if any(op.has_opaque_results for op in described):
            self._add_opaque_zero(origin.namespace)
        return binary

    def _define(self, op: StableOp) -> None:
        # A tag that this torch lacks has no meaning to it.
        tags = [getattr(torch.Tag, tag) for tag in op.tags if hasattr(torch.Tag, tag)]
        self._registrations.define(op.schema, tags=tags)

    def _add_kernels(self, op: StableOp) -> None:
        def add(key: str, kernel: Callable[..., Any], with_keyset: bool = False) -> None:
            self._registrations.impl(op.overload, kernel, key, with_keyset=with_keyset)

        for device, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA")):
            if op.casts or op.restored or not op.is_implicit:
                add(key, autocast_kernel(op, device, key))
        if op.is_implicit:
            return
        add("Autograd", autograd_kernel(op), with_keyset=True)
        if op.mutates:
            add("ADInplaceOrView", _version_kernel(op), with_keyset=True)
        if set(op.nondeterministic) & set(op.cpp_kernels) or not op.always_has_tensor:
            add("BackendSelect", _backend_kernel(op), with_keyset=True)
        has_fallback = _EXPLICIT in (*op.cpp_kernels, *op.python_kernels)
        if (
            "CUDA" in op.cpp_kernels
            and not has_fallback
            and not private.has_kernel(op.name, "CUDA")
        ):
            add("CUDA", _unbuilt_kernel(op))

    def _add_opaque_zero(self, namespace: str) -> None:
        op = StableOp(
            f"{namespace}::_opgen_opaque",
            arguments=[Parameter("inputs", holds_tensors=True), Parameter("why")],
            returns=[Parameter("zero", holds_tensors=True)],
            schema="_opgen_opaque(Tensor[] inputs, str why) -> Tensor",
            tags=["pt2_compliant_tag"],
            inputs=["inputs"],
            outputs=["zero"],
        )
        self._define(op)
        self._registrations.impl(op.overload, _zero, _EXPLICIT)
        self._registrations.impl(op.overload, autograd_kernel(op), "Autograd", with_keyset=True)

    def bind(self, name: str) -> Callable[..., Any]:
        op = self.ops[name]
        assert isinstance(op, StableOp)
        return caller(op)


def _zero(inputs: list[torch.Tensor], _why: str) -> torch.Tensor:
    return inputs[0].new_zeros((), dtype=torch.float32)


def _version_kernel(op: StableOp) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        for parameter in op.arguments:
            if parameter.is_mutated:
                torch.autograd.graph.increment_version(tensors_in(values[parameter.name]))
        return private.below_version_bumps(op.overload, keys, args, kwargs)

    return kernel


def _backend_kernel(op: StableOp) -> Callable[..., Any]:
    """Picks a kernel where no tensor does, and asks whether a nondeterministic one may run."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        devices = (values[parameter.name] for parameter in op.arguments if parameter.is_device)
        keys, backend = private.backend_keys(keys, torch.device(next(filter(None, devices), "cpu")))
        chosen = backend if backend == "Meta" or private.has_kernel(op.name, backend) else _EXPLICIT
        if chosen in op.nondeterministic and chosen in op.cpp_kernels:
            alert_not_deterministic(op)
        return op.overload.redispatch(keys, *args, **kwargs)

    return kernel


def _unbuilt_kernel(op: StableOp) -> Callable[..., Any]:
    def kernel(*_args: Any, **_kwargs: Any) -> Any:
        raise NotImplementedError(
            f"{op.name} was built without CUDA. Build again with OPGEN_CUDA=on"
        )

    return kernel
