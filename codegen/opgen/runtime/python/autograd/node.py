"""The autograd node of every op. It runs the op's printed `save`, `backward` and `tangents`.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
to the op's Autograd kernel for each other level.
"""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from ..errors import not_implemented
from ..integrations.caches import update_key
from ..op import Op
from ..private.autograd import Context, apply_node, gradients_wanted, node_class
from ..private.modes import count_dispatch_modes
from ..private.tangents import (
    differentiation_modes,
    has_tangent,
    may_have_tangents,
    primal,
    set_differentiation_modes,
)
from ..values import map_tensors, tensors_in
from .derivative import tangents_of_results
from .formulas import run_formulas
from .nesting import FLAT, Nesting

# For tensors of up to this many elements, a gradient costs less than finding that nobody wants it.
_SMALL = 4096


def needs_grad(*values: object) -> bool:
    """`values` are tensors, lists of them, or None."""
    if torch.is_grad_enabled():
        for value in values:
            if value.requires_grad if isinstance(value, Tensor) else needs_grad(*tensors_in(value)):
                return True
    return False


def is_differentiated(*values: object) -> bool:
    """Whether one of these arguments needs a gradient, or has a tangent."""
    if needs_grad(*values):
        return True
    return may_have_tangents() and any(has_tangent(t) for one in values for t in tensors_in(one))


class NodeContext(Context, Protocol):
    call: "RecordedCall"


class RecordedCall:
    """One call that has a node. `values` are those of `op.parameters`."""

    # The node has an edge for each item of a list, so these put the items back in their lists.
    input_lists = output_lists = saved_lists = FLAT
    is_large = False

    def __init__(
        self, op: Op, inputs: Sequence[object], outputs: Sequence[object], values: Sequence[object]
    ) -> None:
        self.op, self.inputs, self.outputs, self.values = op, inputs, outputs, values
        self.modes = differentiation_modes()
        if op.has_tensor_lists:
            self.input_lists, self.output_lists = Nesting(inputs), Nesting(outputs)
            self.inputs = self.input_lists.flatten(inputs)
            self.outputs = self.output_lists.flatten(outputs)

    def record(self) -> None:
        """Give the outputs their history."""
        if count_dispatch_modes():
            update_key()  # a compiled backward will hold the formulas
        try:
            apply_node(_node_of(self.op), self, *self.inputs)
        finally:  # checkpointing ends its recomputation by raising in there
            self.inputs = self.outputs = self.values = ()

    def forward(self, ctx: Context) -> tuple[object, ...]:
        ctx.set_materialize_grads(False)
        needs = ctx.needs_input_grad[1:]
        if needs.count(True) > 1:
            self.is_large = self._has_large_input()
        tensors: Sequence[object] = ()
        self.kept: Sequence[object] = ()
        if save := self.op.derivatives.save:
            tensors, self.kept = save(*self.input_lists.nest(needs), *self.values)
        if self.op.has_tensor_lists:
            self.saved_lists = Nesting(tensors)
            tensors = self.saved_lists.flatten(tensors)
        self.saved_count = len(tensors)
        ctx.save_for_backward(*tensors)
        return tuple(self.outputs)

    def _has_large_input(self) -> bool:
        for tensor in self.inputs:
            if isinstance(tensor, Tensor) and (type(n := tensor.numel()) is not int or n > _SMALL):
                return True
        return False

    def backward(self, ctx: Context, grads: Sequence[Tensor | None]) -> Sequence[object]:
        op, needs = self.op, ctx.needs_input_grad[1:]
        for grad in grads:
            if grad is not None:
                break
        else:
            return [None] * len(needs)
        if op.derivatives.backward is None:
            raise not_implemented(op, "derivative")
        saved = ctx.saved_tensors
        if len(saved) != self.saved_count:  # a written tensor took its history, then a save failed
            raise RuntimeError(f"{op.name}: can't differentiate a call that raised")
        if self.is_large or (op.derivatives.lacking and needs.count(True) > 1):
            needs = gradients_wanted(ctx)[1:]
        gradients = run_formulas(
            op,
            op.derivatives.backward,
            *self.output_lists.nest(grads),
            *self.input_lists.nest(needs),
            *self.saved_lists.nest(saved),
            *self.kept,
        )
        return self.input_lists.flatten(gradients)

    def jvp(self, tangents: Sequence[Tensor | None]) -> list[Tensor | None]:
        op = self.op
        given = zip(self.input_lists.labels(op.derivatives.inputs), tangents, strict=True)
        incoming = {label: tangent for label, tangent in given if tangent is not None}
        # A node runs with both modes off, but outer levels of torch.func must see the formulas.
        with set_differentiation_modes(*self.modes):
            primals = dict(zip(op.parameters, map_tensors(primal, self.values), strict=True))
            found = tangents_of_results(op, primals, incoming)
        return [found.get(label) for label in self.output_lists.labels(op.derivatives.outputs)]


@cache
def _node_of(op: Op) -> type[torch.autograd.Function]:
    def forward(ctx: NodeContext, call: RecordedCall, *_inputs: object) -> tuple[object, ...]:
        ctx.call = call
        return call.forward(ctx)

    def backward(ctx: NodeContext, *grads: Tensor | None) -> tuple[object, ...]:
        return None, *ctx.call.backward(ctx, grads)

    def jvp(ctx: NodeContext, _call: None, *tangents: Tensor | None) -> tuple[object, ...]:
        return tuple(ctx.call.jvp(tangents))

    return node_class(op.name, forward, backward, jvp)
