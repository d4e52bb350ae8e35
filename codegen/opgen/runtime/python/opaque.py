"""Marks a non_differentiable result in a formula, so that a higher derivative through it raises."""

from typing import Any

import torch

from .autograd import autograd_kernel
from .derivative import Derivative, missing
from .description import Formula, Op, Parameter
from .library import Library
from .private import VmapLevel
from .values import map_tensors, tensors_in


def opaque(call: Derivative, name: str) -> Any:
    if not call.has(name):
        return None
    inputs = [tensor for input in call.op.inputs for tensor in tensors_in(call.values[input])]
    why = f"{call.op.name}: a higher derivative would pass through {name}"
    mark = getattr(torch.ops, call.op.name.partition("::")[0])._opgen_opaque.default
    zero = mark(inputs, f"{why}, which is non_differentiable")
    return map_tensors(lambda tensor: tensor + zero.to(tensor.dtype), call[name])


def define_opaque(library: Library) -> None:
    """A zero that depends on `inputs`, and refuses to be differentiated."""

    def refuse(call: Derivative) -> None:
        raise missing(call["why"])

    def zero(inputs: list[torch.Tensor], _why: str) -> torch.Tensor:
        return inputs[0].new_zeros((), dtype=torch.float32)

    def unbatched(inputs: list[torch.Tensor], why: str) -> Any:
        vmap = VmapLevel()
        with vmap.below():
            return op.overload([vmap.unwrap(tensor)[0] for tensor in inputs], why)

    op = Op(
        f"{library.origin.namespace}::_opgen_opaque",
        arguments=[Parameter("inputs", "Tensor", is_list=True), Parameter("why", "str")],
        returns=[Parameter("zero", "Tensor")],
        inputs=["inputs"],
        outputs=["zero"],
        derivatives=[Formula(["inputs"], refuse)],
        tangents=[Formula(["zero"], refuse)],
        covered_by_tangents=["inputs"],
    )
    library.define(op, "_opgen_opaque(Tensor[] inputs, str why) -> Tensor", ["pt2_compliant_tag"])
    library.impl(op, "CompositeExplicitAutograd", zero)
    library.impl(op, "Autograd", autograd_kernel(op), with_keyset=True)
    library.impl(op, "FuncTorchBatched", unbatched)
    library.kernels[op.name]["DTensor"] = zero
