"""Makes a higher derivative raise where it would lose a term to `non_differentiable`."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from . import private
from .autograd import autograd_kernel, needs_grad
from .derivative import Derivative, can_differentiate, missing
from .description import Formula, Op, Parameter
from .library import Library
from .private import VmapLevel
from .values import by_label, map_tensors


def opaque(call: Derivative, name: str) -> Any:
    """One of the op's own non_differentiable results."""
    return _marked(call, call.values[name], by_label(call.values, call.op.inputs).values(), name)


def guarded(
    call: Derivative, callee: Op, names: Collection[str], /, *args: Any, **kwargs: Any
) -> Any:
    """Call an op of the file, whose entry says that `names` are non_differentiable."""
    values = callee.gather(args, kwargs)
    results = callee.unpack(callee.overload(*args, **kwargs))
    for name in names:
        sources = by_label(values, [name] if name in values else callee.inputs).values()
        for index, result in enumerate(callee.returns):
            if name in values or name == result.name:
                results[index] = _marked(call, results[index], sources, f"{name} of {callee.name}")
    return callee.pack(results)


def _marked(call: Derivative, value: Any, sources: Collection[Tensor], what: str) -> Any:
    """`value`, which now depends on `sources` in a way that refuses to be differentiated."""
    floating = [tensor for tensor in sources if can_differentiate(tensor)]
    if value is None or not floating or not _may_be_differentiated(floating):
        return value
    why = f"{call.op.name}: a higher derivative would pass through {what}"
    cure = "If that is a constant, use `.detach()` in the formula"
    mark = getattr(torch.ops, call.op.name.partition("::")[0])._opgen_opaque.default
    # A factor, since the transpose of a sum would leave it behind.
    one = 1 + mark(floating, f"{why}, which is non_differentiable. {cure}")
    return map_tensors(lambda t: t * one.to(t.dtype) if can_differentiate(t) else t, value)


def _may_be_differentiated(tensors: list[Tensor]) -> bool:
    return private.has_transform() or needs_grad(tensors) or any(map(private.has_tangent, tensors))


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
