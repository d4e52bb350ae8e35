"""Registers a package's ops with torch."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import caches, private
from .description import Op
from .provenance import FOLDER, Provenance, ReloadGuard
from .shortcut import with_shortcut

Kernel = Callable[..., Any]


class Library:
    def __init__(self, origin: Provenance, op_names: Sequence[str], binary: Any = None) -> None:
        """`binary` is the class that loads one."""
        origin.check_is_current()
        origin.check_names_are_free(op_names)
        self.origin = origin
        self.ops: dict[str, Op] = {}
        self.binary = binary and binary(origin)
        self.kernels: dict[str, dict[str, Kernel]] = {}  # by op and dispatch key
        self.registrations: Any = torch.library.Library(origin.namespace, "FRAGMENT")
        caches.add_tag(f"{origin.namespace}-{origin.checksum}")
        if origin.spec:
            loaded = [FOLDER / "_generated" / name for name in ("_ops.py", "__init__.py")]
            loaded += [self.binary.path] if self.binary else []
            sys.meta_path.insert(0, ReloadGuard(loaded))

    def define(self, op: Op, schema: str, tags: Sequence[str] = ()) -> None:
        self.ops[op.name.partition("::")[2]] = op
        # A tag that this torch lacks has no meaning to it.
        known = [getattr(torch.Tag, tag) for tag in tags if hasattr(torch.Tag, tag)]
        self.registrations.define(schema, tags=known)

    def impl(self, op: Op, key: str, kernel: Kernel, with_keyset: bool = False) -> None:
        """Register a kernel, unless the binary has one for that key."""
        if not private.has_kernel(op.name, key):
            self.registrations.impl(
                op.overload, private.hidden_from_dynamo(kernel), key, with_keyset=with_keyset
            )
            # Others may then replace it, as they may a C++ kernel, and the shortcut can tell.
            private.python_impls.discard(f"{op.name.replace('::', '/')}/{key}")
            self.kernels.setdefault(op.name, {})[key] = kernel

    def register_fake(self, op: Op, kernel: Kernel) -> None:
        torch.library.register_fake(op.overload, kernel, lib=self.registrations)

    def bind(self, name: str, dispatch: Kernel) -> Kernel:
        """A quicker `dispatch`, which takes all of an op's arguments by position."""
        op = self.ops[name]
        fast: Kernel | None = self.binary and self.binary.bind(op, dispatch)
        shortcut = op.shortcut or with_shortcut
        if fast and not op.shortcut:
            return fast
        direct = shortcut(op, fast or dispatch, self.kernels[op.name])
        return direct if direct is dispatch else private.hidden_from_dynamo(direct)
