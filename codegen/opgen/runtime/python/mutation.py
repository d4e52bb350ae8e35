"""The kernels below Autograd of an op that writes to its arguments."""

import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import private_extras
from .description import Op, Parameter
from .library import Library
from .rewrites import add_rewrite
from .values import labelled, tensors_in

Kernel = Callable[..., Any]
_COSTLY_COPY = 1 << 20  # bytes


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


class _Extent(NamedTuple):
    begin: int
    end: int
    strides: tuple[int, ...]
    label: str
    is_mutated: bool


def without_overlap(op: Op, kernel: Kernel) -> Kernel:
    """As torch does, refuse arguments on which the result would depend on a loop's order."""

    @wraps(kernel)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_overlap(op, op.gather(args, kwargs))
        return kernel(*args, **kwargs)

    return checked


def check_overlap(op: Op, values: dict[str, Any]) -> None:
    extents = []
    for name, value in values.items():
        is_mutated = name in op.mutated
        for label, tensor in labelled(name, value):
            if type(tensor) in (Tensor, torch.nn.Parameter):
                extents += _extent(op, label, tensor, is_mutated)
                if is_mutated and _is_costly_to_lay_out(op.parameters[name], tensor):
                    _warn_of_copies(op, name)
    _check_apart(op, sorted(extents, key=lambda extent: extent.begin))


def _is_costly_to_lay_out(parameter: Parameter, tensor: Tensor) -> bool:
    if not parameter.arrives_contiguous or tensor.layout != torch.strided:
        return False
    is_permuted = len(parameter.order) == tensor.dim() > 0
    dense = tensor.permute(*parameter.order) if is_permuted else tensor
    return tensor.nbytes >= _COSTLY_COPY and not dense.is_contiguous()


@cache
def _warn_of_copies(op: Op, name: str) -> None:
    warnings.warn(
        f"{op.name}: {name} is not laid out as its rule says, so each call copies it there and"
        " back. If the kernel follows strides, list it under `strided`.",
        stacklevel=2,
    )


def _extent(op: Op, label: str, tensor: Tensor, is_mutated: bool) -> list[_Extent]:
    """None for a tensor with gaps, since torch too lets those pass."""
    if tensor.is_meta or tensor.layout != torch.strided or tensor.numel() == 0:
        return []
    dims = sorted(pair for pair in zip(tensor.stride(), tensor.shape, strict=True) if pair[1] > 1)
    if is_mutated and dims and dims[0][0] == 0:
        raise RuntimeError(
            f"{op.name}: unsupported operation: more than one element of the written-to tensor"
            f" refers to a single memory location. Clone {label} first"
        )
    count = 1
    for stride, size in dims:
        if stride != count:
            return []
        count *= size
    begin = private_extras.address_of(tensor)
    return [_Extent(begin, begin + tensor.nbytes, tensor.stride(), label, is_mutated)]


def _check_apart(op: Op, extents: list[_Extent]) -> None:
    for index, first in enumerate(extents):
        for later in range(index + 1, len(extents)):
            second = extents[later]
            if second.begin >= first.end:
                break
            if (first.is_mutated or second.is_mutated) and first[:3] != second[:3]:
                raise RuntimeError(
                    f"{op.name}: unsupported operation: some elements of the input tensor and the"
                    " written-to tensor refer to a single memory location."
                    f" Clone {first.label} or {second.label} first"
                )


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

    library.define(twin, schema, ["pt2_compliant_tag"])
    library.impl(twin, "CompositeExplicitAutograd", only_fresh)
    library.register_fake(twin, only_fresh)
    add_rewrite(library, op, lambda _values: through_twin)
