"""The node of an op with lists of tensors. Autograd sees items, and the formulas whole lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, cast

from torch import Tensor

from ..values import tensors_in
from .nesting import Nesting
from .node import Node, NodeContext, has_large, needs_of_this_pass


class _ListContext(NodeContext, Protocol):
    inputs: Nesting
    outputs: Nesting
    saved: Nesting
    is_large: bool


@dataclass
class _WithWholeLists:
    """The `ctx` that the printed functions get."""

    needs_input_grad: Sequence[object]
    saved_tensors: Sequence[object] = ()
    kept: Sequence[object] = ()

    def save_for_backward(self, *tensors: object) -> None:
        self.saved_tensors = tensors


class ListNode(Node):
    @cached_property
    def apply(self) -> Callable[..., object]:
        return self.record

    def record(self, values: list[object], *inputs: object) -> None:
        super().record(values, *Nesting(inputs).flatten(inputs))

    def forward(self, ctx: NodeContext, inputs: Sequence[Tensor | None]) -> object:
        ctx = cast(_ListContext, ctx)
        lists, outputs = (
            self.picked(ctx, self.derivatives.inputs),
            self.picked(ctx, self.derivatives.outputs),
        )
        ctx.inputs, ctx.outputs = Nesting(lists), Nesting(outputs)
        whole = _WithWholeLists([False, *ctx.inputs.nest(ctx.needs_input_grad[1:])])
        if self.derivatives.forward:
            self.derivatives.forward(whole, ctx.values, *lists)
        ctx.saved, ctx.kept = Nesting(whole.saved_tensors), whole.kept
        ctx.save_for_backward(*ctx.saved.flatten(whole.saved_tensors))
        ctx.set_materialize_grads(False)
        ctx.is_large = has_large(*inputs)
        return tuple(ctx.outputs.flatten(outputs))

    def backward(self, ctx: NodeContext, grads: Sequence[Tensor | None]) -> Sequence[object]:
        ctx = cast(_ListContext, ctx)
        if not tensors_in(grads):
            return (None,) * len(ctx.needs_input_grad)
        if self.derivatives.backward is None:
            return super().backward(ctx, grads)
        asks = ctx.is_large or self.derivatives.lacking
        needs = ctx.inputs.nest((needs_of_this_pass(ctx) if asks else ctx.needs_input_grad)[1:])
        whole = _WithWholeLists([False, *needs], ctx.saved.nest(ctx.saved_tensors), ctx.kept)
        _, *gradients = self.derivatives.backward(whole, *ctx.outputs.nest(grads))
        return None, *ctx.inputs.flatten(gradients)

    def labels(self, ctx: NodeContext) -> tuple[Sequence[str], Sequence[str]]:
        ctx, names = cast(_ListContext, ctx), self.derivatives
        return ctx.inputs.labels(names.inputs), ctx.outputs.labels(names.outputs)
