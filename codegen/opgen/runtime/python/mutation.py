"""The kernels of an op that writes to its arguments."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import private, private_extras
from .autograd import needs_grad, record
from .derivative import can_differentiate, not_implemented
from .description import Op, Parameter
from .library import Library
from .values import labelled, tensors_in

Kernel = Callable[..., Any]
_COSTLY_COPY = 1 << 20  # bytes


def mutating_autograd_kernel(op: Op) -> Kernel:
    """No formula covers a mutation, so what the op writes gets a history that raises."""

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        inputs = [tensor for name in op.inputs for tensor in tensors_in(values[name])]
        written = [(name, tensor) for name in op.mutated for tensor in tensors_in(values[name])]
        if any(map(private.has_tangent, [*inputs, *(tensor for _, tensor in written)])):
            raise not_implemented(op, "forward-mode derivative")
        sources = [tensor for tensor in inputs if needs_grad([tensor])]
        overwritten = [
            tensor
            for name, tensor in written
            if can_differentiate(tensor)
            and (needs_grad([tensor]) or (sources and name in op.inputs))
        ]
        for tensor in filter(private_extras.cannot_take_history, overwritten):
            tensor.copy_(tensor if tensor.requires_grad else sources[0])  # raises, in torch's words
        returned = private.below_autograd(op.overload, keys, args, kwargs, counts_writes=True)
        if sources:
            made = [r.name for r in op.returns if r.is_mutated and values[r.source] is None]
            record(op, list(values.values()), returned, [*op.outputs, *made])
        for tensor in overwritten:
            private_extras.uncount_write(tensor)  # the node counts it again
            others = (source for source in sources if source is not tensor)
            private.apply_node(_overwriting_node(op), tensor, *others)
        return returned

    return kernel


@cache
def _overwriting_node(op: Op) -> Any:
    def forward(ctx: Any, written: Tensor, *_sources: Tensor) -> Tensor:
        ctx.mark_dirty(written)
        ctx.set_materialize_grads(False)
        return written

    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is not None:
            raise not_implemented(op, "derivative")
        return (None,) * len(ctx.needs_input_grad)

    return private.node_class(op.name, forward, backward)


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

    def checked(*args: Any, **kwargs: Any) -> Any:
        extents = []
        for name, value in op.gather(args, kwargs).items():
            is_mutated = name in op.mutated
            for label, tensor in labelled(name, value):
                if type(tensor) in (Tensor, torch.nn.Parameter):
                    extents += _extent(op, label, tensor, is_mutated)
                    if is_mutated and _is_costly_to_lay_out(op.parameters[name], tensor):
                        _warn_of_copies(op, name)
        _check_apart(op, sorted(extents, key=lambda extent: extent.begin))
        return kernel(*args, **kwargs)

    return checked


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


def compile_through_twin(library: Library, op: Op, schema: str) -> None:
    """torch can't compile an op that returns its arguments, but can one that returns nothing."""

    def without_returns(*args: Any, **kwargs: Any) -> None:
        op.overload(*args, **kwargs)

    def functionalize(mode: Any, _overload: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        with mode:
            twin.overload(*args, **kwargs)
        return op.with_mutated([None] * len(op.returns), op.gather(args, kwargs))

    twin = Op(f"{library.origin.namespace}::{schema.partition('(')[0]}")
    library.define(twin, schema, ["pt2_compliant_tag"])
    library.impl(twin, "CompositeExplicitAutograd", without_returns)
    library.register_fake(twin, without_returns)
    mode = private_extras.functionalizing_mode()
    torch.library.register_torch_dispatch(
        op.overload, mode, functionalize, lib=library.registrations
    )
