"""Keeps what a formula needs of a tensor that is about to be overwritten."""

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..autograd.derivative import Derivative
from ..autograd.node import Node
from ..loading.library import Library
from ..op import Derivatives, Op, Parameter, Values
from ..private.memory import storage_of
from ..private.modes import count_dispatch_modes
from ..values import map_tensors, name_of
from ..vmap.batching import Batching, vmap_kernel

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

_NAME = "_opgen_old_value"


def read_by_formulas(op: Op, wanted: Iterable[str], has_tangents: bool) -> set[str]:
    """The names of the tensors whose values the formulas for these labels use."""
    read = {name for label in wanted for name in op.derivatives.reads.get(name_of(label), ())}
    return read.union(op.derivatives.read_by_tangents) if has_tangents else read


def old_values(
    op: Op, values: Values, read: Collection[str], written: Collection[Tensor]
) -> Values:
    """The arguments that are read, with a copy of each tensor that the write may change."""
    keep = keeper(op, written if read else ())
    return {name: map_tensors(keep, values[name]) for name in read if name in values}


def keeper(op: Op, written: Collection[Tensor]) -> Callable[[Tensor], Tensor]:
    storages = set(map(storage_of, written))
    return lambda t: _copy(op, t) if storage_of(t) in storages else t


def _copy(op: Op, tensor: Tensor) -> Tensor:
    """torch.compile would repeat a `clone` in the backward, from the input that is overwritten."""
    if not count_dispatch_modes():
        return tensor.clone()
    copy: Tensor = getattr(getattr(torch.ops, op.namespace), _NAME).default(tensor)
    return copy


def define_old_value(library: Library) -> None:
    def of_dtensor(x: "DTensor") -> "DTensor":
        local = op.overload(x.to_local())
        return x.from_local(local, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())

    def backward(_ctx: object, grad: Tensor | None) -> tuple[None, Tensor | None]:
        return None, grad

    def tangents(call: Derivative) -> None:
        call.add("copy", call.incoming["x"])

    op = Op(
        f"{library.origin.namespace}::{_NAME}",
        arguments=[Parameter("x", "Tensor")],
        returns=[Parameter("copy", "Tensor")],
        derivatives=Derivatives(
            inputs=["x"],
            outputs=["copy"],
            backward=backward,
            tangents=tangents,
            covered_by_tangents=["x", "copy"],
        ),
    )
    library.define(op, f"{_NAME}(Tensor x) -> Tensor", ["pt2_compliant_tag"])
    library.impl(op, "CompositeExplicitAutograd", torch.clone)
    library.impl(op, "Autograd", Node(op).call, with_keyset=True)
    library.impl(op, "FuncTorchBatched", vmap_kernel(op, Batching(core_ranks={"x": 0})))
    library.dtensor_kernels[op] = of_dtensor
    library.onnx[op] = torch.clone
