"""Registers a package's ops with torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from . import caches, private
from .description import Op
from .provenance import FOLDER, Provenance, ReloadGuard
from .shortcut import with_shortcut

Kernel = Callable[..., Any]


class Library:
    def __init__(
        self,
        origin: Provenance,
        op_names: Sequence[str],
        load_binary: Callable[[Provenance], ModuleType] | None = None,
    ) -> None:
        origin.check_is_current()
        origin.check_names_are_free(op_names)
        self.origin = origin
        self.ops: dict[str, Op] = {}
        self.binary = load_binary(origin) if load_binary else None
        self.fast_ops: list[str] = []
        self._kernels: dict[str, dict[str, Kernel]] = {}  # by op and dispatch key
        if hasattr(self.binary, "register_fast_path") and _wants_fast_path():
            self.fast_ops = self.binary.register_fast_path()  # type: ignore[union-attr]
        self._registrations: Any = torch.library.Library(origin.namespace, "FRAGMENT")
        caches.add_tag(f"{origin.namespace}-{origin.checksum}")
        if origin.spec:
            loaded = [FOLDER / "_generated" / name for name in ("_ops.py", "__init__.py")]
            loaded += [Path(str(self.binary.__file__))] if self.binary else []
            sys.meta_path.insert(0, ReloadGuard(loaded))

    def define(self, op: Op, schema: str, tags: Sequence[str] = ()) -> None:
        self.ops[op.name.partition("::")[2]] = op
        # A tag that this torch lacks has no meaning to it.
        known = [getattr(torch.Tag, tag) for tag in tags if hasattr(torch.Tag, tag)]
        self._registrations.define(schema, tags=known)

    def impl(self, op: Op, key: str, kernel: Kernel, with_keyset: bool = False) -> None:
        """Register a kernel, unless the binary has one for that key."""
        if not private.has_kernel(op.name, key):
            self._registrations.impl(op.overload, kernel, key, with_keyset=with_keyset)
            self._kernels.setdefault(op.name, {})[key] = kernel

    def register_fake(self, op: Op, kernel: Kernel) -> None:
        torch.library.register_fake(op.overload, kernel, lib=self._registrations)

    def register_under_mode(self, op: Op, mode: Any, rule: Kernel) -> None:
        torch.library.register_torch_dispatch(op.overload, mode, rule, lib=self._registrations)

    def keep_in_graphs(self, op: Op) -> None:
        private.keep_in_graphs(op.overload, self._registrations)

    def add_binary_to_cache_key(self) -> None:
        caches.add_files([Path(str(self.binary and self.binary.__file__))])

    def bind(self, name: str, dispatch: Kernel) -> Kernel:
        """A quicker `dispatch`, which takes all of an op's arguments by position."""
        op = self.ops[name]
        if self.binary is None or op.name not in self.fast_ops:
            return with_shortcut(op, dispatch, self._kernels[op.name])
        qualified, _, overload = op.name.partition(".")
        direct: Kernel = self.binary.bind(qualified, overload, dispatch)
        return direct


def _wants_fast_path() -> bool:
    setting = os.environ.get("OPGEN_FAST_PATH", "").lower() or "on"
    if setting not in ("on", "off", "1", "0"):
        raise ImportError(f"OPGEN_FAST_PATH is '{setting}'. Set it to on or off.")
    return setting in ("on", "1")
