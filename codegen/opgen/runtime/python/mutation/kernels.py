"""The kernels below Autograd of an op that writes to its arguments."""

from functools import wraps

import torch

from ..integrations.rewrites import add_rewrite
from ..loading.library import Library
from ..op import Kernel, Op
from ..private.autograd import set_versions, version_of
from ..private.dispatch import (
    AFTER_AUTOGRAD,
    AFTER_VERSIONS,
    Keys,
    below_autograd,
    below_autograd_with_versions,
)
from ..values import by_label


def version_kernel(op: Op) -> Kernel:
    """Counts before the kernel runs, so that one which fails half way still counts as a write."""

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        for tensor in by_label(op.gather(args, kwargs), op.mutated).values():
            if tensor.is_inference() and not torch.is_inference_mode_enabled():
                tensor.copy_(tensor)  # raises, in torch's words
            torch.autograd.graph.increment_version(tensor)
        with below_autograd():
            return op.redispatch(keys & AFTER_VERSIONS, *args, **kwargs)

    return kernel


def outside_autograd_kernel(op: Op) -> Kernel:
    """`derivatives: non_differentiable`. torch.compile must see that grad mode is off, too."""

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        with torch.no_grad(), below_autograd_with_versions():
            returned = op.redispatch(keys & AFTER_AUTOGRAD, *args, **kwargs)
        return op.with_mutated(op.unpack(returned), op.gather(args, kwargs))

    return kernel


def as_one_write(op: Op, function: Kernel) -> Kernel:
    """`version_kernel` has counted the call, however many writes a Python kernel makes."""

    @wraps(function)
    def kernel(*args: object, **kwargs: object) -> object:
        mutated = by_label(op.gather(args, kwargs), op.mutated).values()
        written = tuple([tensor for tensor in mutated if not tensor.is_inference()])
        versions = tuple(map(version_of, written))
        try:
            return function(*args, **kwargs)
        finally:
            set_versions(written, versions)

    return kernel


def compile_through_twin(library: Library, op: Op, schema: str, tag: str = "") -> None:
    """torch compiles an op that returns its arguments only by a tag. The twin returns the rest."""
    if hasattr(torch.Tag, tag):
        return
    fresh = [result for result in op.returns if not result.is_mutated]
    twin = Op(f"{library.origin.namespace}::{schema.partition('(')[0]}", returns=fresh)

    def only_fresh(*args: object, **kwargs: object) -> object:
        results = zip(op.returns, op.unpack(op.overload(*args, **kwargs)), strict=True)
        return twin.pack([value for result, value in results if not result.is_mutated])

    def through_twin(*args: object, **kwargs: object) -> object:
        made = iter(twin.unpack(twin.overload(*args, **kwargs)))
        results = [None if result.is_mutated else next(made) for result in op.returns]
        return op.with_mutated(results, op.gather(args, kwargs))

    library.define_beside(op, twin, schema)
    library.impl(twin, "CompositeExplicitAutograd", only_fresh)
    library.register_fake(twin, only_fresh)
    add_rewrite(library, op, lambda _values: through_twin)
