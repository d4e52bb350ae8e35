"""The autograd node of every op. It runs the op's printed `save`, `backward` and `tangents`.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
to the op's Autograd kernel for each other level.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Protocol

from torch import Tensor

from ..errors import not_implemented
from ..integrations.caches import update_key
from ..op import Backward, Op
from ..private.autograd import Context, apply_node, gradients_wanted, node_class
from ..private.tangents import (
    differentiation_modes,
    may_have_tangents,
    primal,
    set_differentiation_modes,
)
from ..values import map_tensors, tensors_in
from .derivative import tangents_of_results
from .formulas import run_formulas
from .nesting import Nesting

# For tensors of up to this many elements, a gradient costs less than finding that nobody wants it.
_SMALL = 4096

# The values of `op.parameters`, and if there may be tangents, the caller's differentiation modes.
Call = tuple[list[object], tuple[bool, bool] | None]


class NodeContext(Context, Protocol):
    call: Call
    kept: Sequence[object]  # what `save` gave, other than tensors
    is_large: bool
    # Only a ListNode sets these.
    inputs: Nesting
    outputs: Nesting
    saved: Nesting


class Node:
    """For an op with no lists of tensors. It has an edge for each differentiable input."""

    def __init__(self, op: Op) -> None:
        self.op, self.derivatives = op, op.derivatives
        self.save = op.derivatives.save or _save_nothing
        first, *others = (list(op.parameters).index(name) for name in op.derivatives.outputs)
        self.outputs_in = itemgetter(first, *others)  # one output comes without a tuple
        self.function = node_class(op.name, self.forward, self.backward, self.jvp)

    def record(self, values: list[object], *inputs: object) -> None:
        """Give the outputs among `values` their history. This empties the list."""
        try:
            if may_have_tangents():  # as in all tracing
                update_key()  # a compiled backward will hold the formulas
                apply_node(self.function, (values, differentiation_modes()), *inputs)
            else:
                self.function.apply((values, None), *inputs)
        finally:  # checkpointing ends its recomputation by raising in there
            values.clear()

    def forward(self, ctx: NodeContext, call: Call, *inputs: Tensor | None) -> object:
        values, _ = ctx.call = call
        tensors, ctx.kept = self.save(*ctx.needs_input_grad[1:], *values)
        ctx.is_large = len(inputs) > 1 and _has_large(inputs)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return self.outputs_in(values)

    def backward(self, ctx: NodeContext, grads: Sequence[Tensor | None]) -> Sequence[object]:
        """Gives a gradient for each argument of `forward`."""
        needs = ctx.needs_input_grad
        if grads[0] is None and not tensors_in(grads):
            return (None,) * len(needs)
        if self.derivatives.backward is None:
            raise not_implemented(self.op, "derivative")
        if (ctx.is_large or self.derivatives.lacking) and needs.count(True) > 1:
            needs = gradients_wanted(ctx)
        return None, *self.gradients(ctx, self.derivatives.backward, grads, needs[1:])

    def gradients(
        self, ctx: NodeContext, backward: Backward, grads: Sequence[object], needs: Sequence[object]
    ) -> Sequence[object]:
        saved = ctx.saved_tensors
        return run_formulas(self.op, backward, *grads, *needs, *saved, *ctx.kept)

    def jvp(
        self, ctx: NodeContext, _call: None, *tangents: Tensor | None
    ) -> Sequence[Tensor | None]:
        (values, modes), (inputs, outputs) = ctx.call, self.labels(ctx)
        assert modes is not None
        given = zip(inputs, tangents, strict=True)
        incoming = {label: tangent for label, tangent in given if tangent is not None}
        # A node runs with both modes off, but outer levels of torch.func must see the formulas.
        with set_differentiation_modes(*modes):
            primals = dict(zip(self.op.parameters, map_tensors(primal, values), strict=True))
            found = tangents_of_results(self.op, primals, incoming)
        return tuple(map(found.get, outputs))

    def labels(self, ctx: NodeContext) -> tuple[Sequence[str], Sequence[str]]:
        """Those of the node's inputs, and of its outputs."""
        return self.derivatives.inputs, self.derivatives.outputs


class ListNode(Node):
    """It has an edge for each item of a list, while the printed functions see whole lists."""

    def record(self, values: list[object], *inputs: object) -> None:
        super().record(values, *Nesting(inputs).flatten(inputs))

    def forward(self, ctx: NodeContext, call: Call, *inputs: Tensor | None) -> object:
        values, _ = ctx.call = call
        named = dict(zip(self.op.parameters, values, strict=True))
        outputs = [named[name] for name in self.derivatives.outputs]
        ctx.inputs = Nesting([named[name] for name in self.derivatives.inputs])
        tensors, ctx.kept = self.save(*ctx.inputs.nest(ctx.needs_input_grad[1:]), *values)
        ctx.outputs, ctx.saved = Nesting(outputs), Nesting(tensors)
        ctx.is_large = _has_large(inputs)
        ctx.save_for_backward(*ctx.saved.flatten(tensors))
        ctx.set_materialize_grads(False)
        return tuple(ctx.outputs.flatten(outputs))

    def gradients(
        self, ctx: NodeContext, backward: Backward, grads: Sequence[object], needs: Sequence[object]
    ) -> Sequence[object]:
        saved = ctx.saved.nest(ctx.saved_tensors)
        given = *ctx.outputs.nest(grads), *ctx.inputs.nest(needs), *saved, *ctx.kept
        return ctx.inputs.flatten(run_formulas(self.op, backward, *given))

    def labels(self, ctx: NodeContext) -> tuple[Sequence[str], Sequence[str]]:
        names = self.derivatives
        return ctx.inputs.labels(names.inputs), ctx.outputs.labels(names.outputs)


def _save_nothing(*_values: object) -> tuple[Sequence[object], Sequence[object]]:
    return (), ()


def _has_large(tensors: Sequence[Tensor | None]) -> bool:
    for tensor in tensors:
        if tensor is not None and (type(count := tensor.numel()) is not int or count > _SMALL):
            return True
    return False
