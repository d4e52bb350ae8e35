"""Loads a package's ops, and registers the parts of them that are in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
import torch.compiler.config

from . import private
from .batching import constant_vmap_kernel, vmap_kernel
from .description import Op
from .kernels import fake_kernel, python_kernel
from .loader import Origin, check_can_load, import_binary


class Library:
    def __init__(self, origin: Origin, ops: Sequence[Op]) -> None:
        self.origin = origin
        self.ops = {op.name.partition("::")[2]: op for op in ops}
        check_can_load(origin, (op.name for op in ops))
        self._registrations: Any = torch.library.Library(origin.namespace, "FRAGMENT")
        self._binary = self._load(origin, ops)
        for op in ops:
            self._register(op)
        # torch.compile's disk caches don't see formulas, and would replay an earlier build's.
        torch.compiler.config.cache_key_tag += f" {origin.namespace}-{origin.spec_digest}"
        if private.is_registered(f"{origin.namespace}::_opgen_opaque"):
            opaque = getattr(torch.ops, origin.namespace)._opgen_opaque.default
            self._registrations.impl(opaque, constant_vmap_kernel(opaque), "FuncTorchBatched")

    def _load(self, origin: Origin, ops: Sequence[Op]) -> ModuleType:
        """Afterwards, the dispatcher has every op with its C++ kernels."""
        return import_binary(origin)

    def _register(self, op: Op) -> None:
        kernels = {key: python_kernel(op, key) for key in op.python_kernels}
        fake = fake_kernel(op) if op.has_derived_fake else kernels.pop("Meta", None)
        if fake:
            torch.library.register_fake(op.overload, fake, lib=self._registrations)
        if not op.is_implicit:
            kernels["FuncTorchBatched"] = vmap_kernel(op)
            if op.is_random:  # each sample gets its own draw, even with no batched input
                kernels["FuncTorchVmapMode"] = kernels["FuncTorchBatched"]
        elif kernels:
            kernels["FuncTorchBatchedDecomposition"] = kernels["CompositeImplicitAutograd"]
        for key, kernel in kernels.items():
            self._registrations.impl(op.overload, kernel, key)

    def bind(self, name: str) -> Callable[..., Any]:
        """A function that takes all of an op's arguments by position, and skips torch.ops."""
        op = self.ops[name]
        qualified, _, overload = op.name.partition(".")
        direct: Callable[..., Any] = self._binary.bind(qualified, overload, op.call_by_position)
        return direct
