"""The nodes that give a written tensor its history."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Protocol, cast

import torch
from torch import Tensor

from ..autograd.list_node import ListNode
from ..autograd.node import Node, NodeContext
from ..errors import failure
from ..op import Op
from ..private.autograd import Context, is_view, node_class
from ..private.tangents import set_differentiation_modes
from ..values import Tensors, name_of


class WrittenValues(list[object]):
    """The node stands for the tensors of `dirty`. Those of `later` adopt a history after it."""

    def __init__(self, values: Iterable[object], dirty: Tensors, later: list[Tensor]) -> None:
        super().__init__(values)
        self.dirty, self.later = dirty, later
        self.is_saved = False

    def clear(self) -> None:
        super().clear()
        self.dirty, self.later = {}, []


class _Writing(Node):
    def record(self, values: list[object], *inputs: object) -> None:
        super().record(values, *inputs)
        cast(WrittenValues, values).is_saved = True

    def forward(self, ctx: NodeContext, inputs: Sequence[Tensor | None]) -> object:
        values = cast(WrittenValues, ctx.values)
        if values.dirty:
            ctx.mark_dirty(*values.dirty.values())
        if values.later:  # now, or what the node saves would seem to be overwritten when they adopt
            torch.autograd.graph.increment_version(values.later)
        ctx.is_inside_view = any(map(is_view, values.dirty.values()))
        return super().forward(ctx, inputs)

    def backward(self, ctx: NodeContext, grads: Sequence[Tensor | None]) -> Sequence[object]:
        if not cast(WrittenValues, ctx.values).is_saved:  # the tensor had taken its history by then
            raise failure(self.op, "can't differentiate a call that raised")
        return super().backward(ctx, grads)

    def jvp(self, ctx: NodeContext, tangents: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        (inputs, outputs), values, modes = self.labels(ctx), ctx.values, ctx.modes
        given = dict(zip(inputs, tangents, strict=True))
        sources = {new.name: new.source for new in self.derivatives.new_values}
        with set_differentiation_modes(*modes):
            # Under grad mode a formula may save a tangent, which is about to be overwritten.
            copies = [t.clone() if modes[0] and t is not None else t for t in tangents]
            found = dict(zip(outputs, super().jvp(ctx, copies), strict=True))
            for label in cast(WrittenValues, values).dirty:
                name = name_of(label)
                old = given.get(sources[name] + label.removeprefix(name))
                found[label] = _overwritten(old, found[label])
        return tuple(found.values())


class _WritingLists(_Writing, ListNode):
    pass


@cache
def writing_node(op: Op) -> Node:
    return _WritingLists(op) if op.has_tensor_lists else _Writing(op)


def _overwritten(old: Tensor | None, new: Tensor | None) -> Tensor | None:
    """A tangent changes in place with its tensor, since views share it too."""
    if old is None:
        return new
    torch.autograd.graph.increment_version(old)  # which a batched one would not do itself
    return old.zero_() if new is None else old.copy_(new)


class _AdoptingContext(Context, Protocol):
    modes: tuple[bool, bool]


@cache
def adopting_node(op: Op) -> type[torch.autograd.Function]:
    """Gives a tensor the history of an alias of it. With none, its value becomes a constant."""

    def forward(
        ctx: _AdoptingContext, modes: tuple[bool, bool], written: Tensor, _alias: Tensor | None
    ) -> Tensor:
        ctx.modes = modes
        ctx.mark_dirty(written)
        ctx.set_materialize_grads(False)
        return written

    def backward(ctx: Context, grad: Tensor | None) -> tuple[None, Tensor | None, Tensor | None]:
        if grad is None:
            return None, None, None
        # For a view, None would also drop the gradient of the rest of its base.
        return (
            None,
            grad.new_zeros(()).expand(grad.shape),
            grad if ctx.needs_input_grad[2] else None,
        )

    def jvp(
        ctx: _AdoptingContext, _modes: None, old: Tensor | None, new: Tensor | None
    ) -> Tensor | None:
        with set_differentiation_modes(*ctx.modes):
            return _overwritten(old, new)

    return node_class(op.name, forward, backward, jvp)
