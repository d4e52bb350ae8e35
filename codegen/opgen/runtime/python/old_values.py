"""Keeps what a formula needs of a tensor that is about to be overwritten."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from . import private, private_extras
from .autograd import autograd_kernel
from .batching import vmap_kernel
from .derivative import Needs
from .description import Formula, Op, Parameter
from .library import Library
from .values import map_tensors

_NAME = "_opgen_old_value"


@lru_cache(maxsize=4096)
def read_by_formulas(op: Op, wanted: tuple[str, ...], has_tangents: bool) -> frozenset[str]:
    """The names of the tensors whose values the needed formulas use."""
    for_tangents = (name for formula in op.tangents if has_tangents for name in formula.tensors)
    return frozenset([*Needs(list(wanted), op.derivatives).tensors, *for_tangents])


def old_values(
    op: Op, values: dict[str, Any], read: Collection[str], written: Collection[Tensor]
) -> dict[str, Any]:
    """The arguments that are read, with a copy of each tensor that the write may change."""
    keep = keeper(op, written if read else ())
    return {name: map_tensors(keep, values[name]) for name in read if name in values}


def keeper(op: Op, written: Collection[Tensor]) -> Callable[[Tensor], Tensor]:
    storages = set(map(private_extras.storage_of, written))
    return lambda t: _copy(op, t) if private_extras.storage_of(t) in storages else t


def _copy(op: Op, tensor: Tensor) -> Any:
    """torch.compile would repeat a `clone` in the backward, from the input that is overwritten."""
    if not private.count_dispatch_modes():
        return tensor.clone()
    return getattr(getattr(torch.ops, op.name.partition("::")[0]), _NAME).default(tensor)


def define_old_value(library: Library) -> None:
    def of_dtensor(x: Any) -> Any:
        layout = {"shape": x.shape, "stride": x.stride()}
        return x.from_local(op.overload(x.to_local()), x.device_mesh, x.placements, **layout)

    op = Op(
        f"{library.origin.namespace}::{_NAME}",
        arguments=[Parameter("x", "Tensor")],
        returns=[Parameter("copy", "Tensor")],
        core_ranks={"x": 0},
        inputs=["x"],
        outputs=["copy"],
        derivatives=[Formula(["x"], lambda call: call.add("x", call.given["copy"]))],
        tangents=[Formula(["copy"], lambda call: call.add("copy", call.given["x"]))],
        covered_by_tangents=["x"],
        onnx="torch:clone",
    )
    library.define(op, f"{_NAME}(Tensor x) -> Tensor", ["pt2_compliant_tag"])
    library.impl(op, "CompositeExplicitAutograd", torch.clone)
    library.impl(op, "Autograd", autograd_kernel(op), with_keyset=True)
    library.impl(op, "FuncTorchBatched", vmap_kernel(op))
    library.kernels[op.name]["DTensor"] = of_dtensor
