"""The kernels below Autograd of an op that writes to its arguments."""

from collections.abc import Callable
from typing import Any

import torch

from . import private_extras
from .description import Op
from .library import Library
from .rewrites import add_rewrite
from .values import tensors_in

Kernel = Callable[..., Any]
# What compiled code must know of the twin, as it does of the op.
_SHARED_TAGS = (
    "pt2_compliant_tag", "nondeterministic_seeded", "dynamic_output_shape", "cudagraph_unsafe",
)  # fmt: skip


def version_kernel(op: Op) -> Kernel:
    """Counts before the kernel runs, so that one which fails half way still counts as a write."""

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        for tensor in (tensor for name in op.mutated for tensor in tensors_in(values[name])):
            if tensor.is_inference() and not torch.is_inference_mode_enabled():
                tensor.copy_(tensor)  # raises, in torch's words
            torch.autograd.graph.increment_version(tensor)
        return private_extras.below_version_bumps(op.overload, keys, args, kwargs)

    return kernel


def compile_through_twin(library: Library, op: Op, schema: str, tag: str = "") -> None:
    """torch compiles an op that returns its arguments only by a tag. The twin returns the rest."""
    if hasattr(torch.Tag, tag):
        return
    fresh = [result for result in op.returns if not result.is_mutated]
    twin = Op(f"{library.origin.namespace}::{schema.partition('(')[0]}", returns=fresh)

    def only_fresh(*args: Any, **kwargs: Any) -> Any:
        results = zip(op.returns, op.unpack(op.overload(*args, **kwargs)), strict=True)
        return twin.pack([value for result, value in results if not result.is_mutated])

    def through_twin(*args: Any, **kwargs: Any) -> Any:
        made = iter(twin.unpack(twin.overload(*args, **kwargs)))
        results = [None if result.is_mutated else next(made) for result in op.returns]
        return op.with_mutated(results, op.gather(args, kwargs))

    library.define(twin, schema, [one.name for one in op.overload.tags if one.name in _SHARED_TAGS])
    library.impl(twin, "CompositeExplicitAutograd", only_fresh)
    library.register_fake(twin, only_fresh)
    add_rewrite(library, op, lambda _values: through_twin)
