"""Makes a higher derivative raise where it would lose a term to `non_differentiable`."""

from collections.abc import Collection, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from ..errors import missing_derivative
from ..loading.library import Library
from ..op import Derivatives, Op, Parameter
from ..private.autograd import has_saved_tensor_hooks, has_transform
from ..private.modes import count_dispatch_modes
from ..private.tangents import may_have_tangents
from ..private.transforms import VmapLevel
from ..values import by_label, map_tensors, tensors_in
from .derivative import Derivative
from .formulas import can_differentiate
from .list_node import ListNode
from .node import NodeContext, is_differentiated

_NAME = "_opgen_opaque"


def opaque(op: Op, name: str, result: object, *inputs: object) -> object:
    """One of the op's own non_differentiable results."""
    return _marked(op, result, [tensor for one in inputs for tensor in tensors_in(one)], name)


def edge_of(value: object) -> object:
    """What to save of an input that only `opaque` needs: its history, and none of its memory."""
    # A tangent would be lost, a tracer would record this, and checkpointing compares shapes.
    if may_have_tangents() or count_dispatch_modes() or has_saved_tensor_hooks():
        return value
    with torch.enable_grad():
        return map_tensors(_emptied, value)


def _emptied(tensor: Tensor) -> Tensor:
    is_plain = type(tensor) is Tensor and tensor.layout == torch.strided
    return tensor.unsqueeze(0)[:0].clone() if is_plain else tensor


def guarded(
    op: Op, callee: Op, names: Collection[str], /, *args: object, **kwargs: object
) -> object:
    """Call an op of the file, whose entry says that `names` are non_differentiable."""
    values = callee.gather(args, kwargs)
    results = callee.unpack(callee.overload(*args, **kwargs))
    for name in names:
        sources = by_label(values, [name] if name in values else callee.derivatives.inputs).values()
        for index, result in enumerate(callee.returns):
            if name in values or name == result.name:
                results[index] = _marked(op, results[index], sources, f"{name} of {callee.name}")
    return callee.pack(results)


def _marked(op: Op, value: object, sources: Collection[Tensor], what: str) -> object:
    """`value`, which now depends on `sources` in a way that refuses to be differentiated."""
    floating = [tensor for tensor in sources if can_differentiate(tensor)]
    if value is None or not floating or not (has_transform() or is_differentiated(*floating)):
        return value
    why = f"{op.name}: a higher derivative would pass through {what}"
    cure = "If that is a constant, use `.detach()` in the formula"
    mark = getattr(getattr(torch.ops, op.namespace), _NAME).default
    # A factor, since the transpose of a sum would leave it behind.
    one = 1 + mark(floating, f"{why}, which is non_differentiable. {cure}")
    return map_tensors(lambda t: t * one.to(t.dtype) if can_differentiate(t) else t, value)


def define_opaque(library: Library) -> None:
    """A zero that depends on `inputs`, and refuses to be differentiated."""

    def zero(inputs: list[Tensor], _why: str) -> Tensor:
        return inputs[0].new_zeros((), dtype=torch.float32)

    def unbatched(inputs: list[Tensor], why: str) -> object:
        vmap = VmapLevel()
        with vmap.below():
            return op.overload([vmap.unwrap(tensor)[0] for tensor in inputs], why)

    def forward(ctx: NodeContext, values: Sequence[object], _inputs: object) -> None:
        ctx.kept = [values[1]]

    def backward(ctx: NodeContext, _grad: Tensor) -> NoReturn:
        raise missing_derivative(str(ctx.kept[0]))

    def tangents(call: Derivative) -> NoReturn:
        raise missing_derivative(str(call.values["why"]))

    op = Op(
        f"{library.origin.namespace}::{_NAME}",
        arguments=[Parameter("inputs", "Tensor", is_list=True), Parameter("why", "str")],
        returns=[Parameter("zero", "Tensor")],
        derivatives=Derivatives(
            inputs=["inputs"],
            outputs=["zero"],
            forward=forward,
            backward=backward,
            tangents=tangents,
            covered_by_tangents=["inputs", "zero"],
        ),
    )
    library.define(op, f"{_NAME}(Tensor[] inputs, str why) -> Tensor", ["pt2_compliant_tag"])
    library.impl(op, "CompositeExplicitAutograd", zero)
    library.impl(op, "Autograd", ListNode(op).call, with_keyset=True)
    library.impl(op, "FuncTorchBatched", unbatched)
    library.dtensor_kernels[op] = zero
