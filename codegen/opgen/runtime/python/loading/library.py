"""Registers a package's ops with torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from ..integrations import caches
from ..op import Kernel, Op
from ..private.boxing import dispatch_without_boxing
from ..private.compiler import hidden_from_dynamo
from ..private.dispatch import has_kernel, register_kernel
from .import_hook import extend_after_import
from .provenance import FOLDER, Provenance, refuse_stale_reloads

if TYPE_CHECKING:
    from ..integrations.splits import Splitting

    # A package that has no binary is not given this module.
    from .binary import Binary  # type: ignore[import-not-found, unused-ignore]

# What compiled code must know of an op that stands for another.
_SHARED_TAGS = (
    "pt2_compliant_tag", "nondeterministic_seeded", "dynamic_output_shape", "cudagraph_unsafe",
)  # fmt: skip


class Library:
    def __init__(
        self, origin: Provenance, op_names: Sequence[str], binary: "type[Binary] | None" = None
    ) -> None:
        origin.check_is_current()
        origin.check_names_are_free(op_names)
        self.origin = origin
        self.binary = binary(origin) if binary else None
        self.registrations = torch.library.Library(origin.namespace, "FRAGMENT")
        self.ops: dict[str, Op] = {}  # by `name.overload`
        self.unbuilt: set[tuple[Op, str]] = set()  # with the key of a kernel that was left out
        self.selectors: dict[str, Kernel] = {}  # BackendSelect's, which `opgen.watch` puts back
        # For the parts of torch that are extended only once a program imports them.
        # The printed functions here take all of an op's arguments by position.
        self.onnx: dict[Op, Kernel] = {}
        self.onnx_calls: dict[str, Kernel] = {}  # what a wrapper calls during an export
        self.flops: dict[Op, Kernel] = {}
        self.splitting: dict[Op, Splitting] = {}
        self.dtensor_kernels: dict[Op, Kernel] = {}
        caches.add_checksum(origin.checksum)
        if origin.spec:
            loaded = [FOLDER / "_generated" / name for name in ("_ops.py", "__init__.py")]
            refuse_stale_reloads([*loaded, self.binary.path] if self.binary else loaded)

    def define(self, op: Op, schema: str, tags: Sequence[str] = ()) -> None:
        self.ops[op.full_name] = op
        # A tag that this torch lacks has no meaning to it.
        known = [getattr(torch.Tag, tag) for tag in tags if hasattr(torch.Tag, tag)]
        self.registrations.define(schema, tags=known)
        overload = op.overload  # found now, so that torch.compile never has to trace the search
        is_fast = self.binary is not None and op.registered_name in self.binary.fast_ops
        # Nothing but boxing checks a composite's results, or refuses a tensor in place of a list.
        if not is_fast and not op.is_implicit and not op.has_tensor_lists:
            dispatch_without_boxing(overload)

    def define_beside(self, op: Op, other: Op, schema: str) -> None:
        """Define `other`, which stands for `op` under another name."""
        self.define(
            other, schema, [tag.name for tag in op.overload.tags if tag.name in _SHARED_TAGS]
        )

    def impl(self, op: Op, key: str, kernel: Kernel, with_keyset: bool = False) -> bool:
        """Register a kernel, unless the binary has one for that key. The result says which."""
        if self.binary and has_kernel(op.registered_name, key):
            return False
        hidden = hidden_from_dynamo(kernel)
        if key == "BackendSelect":
            self.selectors[op.registered_name] = hidden
        register_kernel(self.registrations, op.full_name, key, hidden, with_keyset)
        return True

    def refuse_if_unbuilt(self, op: Op, key: str) -> None:
        def kernel(*_args: object, **_kwargs: object) -> None:
            cure = f"Build again with OPGEN_{key}=on"
            raise NotImplementedError(f"{op.name} was built without {key}. {cure}")

        if self.impl(op, key, kernel):
            self.unbuilt.add((op, key))

    def register_fake(self, op: Op, fake: Kernel) -> None:
        kernel = caches.updating_key(fake)
        torch.library.register_fake(op.overload, kernel, lib=self.registrations)

    def extend(self, module: str, integration: str) -> None:
        """Once torch's `module` is imported, call `register` of one of our integrations."""
        extend_after_import(module, integration, self)

    def bind(self, name: str, dispatch: Kernel) -> Kernel:
        """The fast path's function for `dispatch`, which takes all arguments by position."""
        return self.binary.bind(self.ops[name], dispatch) if self.binary else dispatch
