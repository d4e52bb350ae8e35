"""An op's autograd node, made of its printed `forward`, `backward` and `tangents`.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
to the op's Autograd kernel for each other level.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from ..errors import not_implemented
from ..op import Op
from ..private.autograd import Context, any_requires_grad, apply_node, gradients_wanted, node_class
from ..private.dispatch import AFTER_AUTOGRAD, Keys, below_autograd
from ..private.tangents import (
    differentiation_modes,
    has_tangent,
    may_have_tangents,
    primal,
    set_differentiation_modes,
)
from ..values import map_tensors, tensors_in
from .derivative import tangents_of_results
from .formulas import Metadata

# For tensors of up to this many elements, a gradient costs less than finding that nobody wants it.
_SMALL = 4096


def needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any_requires_grad(*tensors)


def is_differentiated(*tensors: Tensor | None) -> bool:
    """Whether one of them needs a gradient, or has a tangent."""
    if torch.is_grad_enabled() and any_requires_grad(*tensors):
        return True
    return may_have_tangents() and any(map(has_tangent, tensors_in(tensors)))


def has_large(*tensors: Tensor | Metadata | None) -> bool:
    """Whether a backward on these is worth the time that `needs_of_this_pass` takes."""
    for tensor in tensors:
        if tensor is not None and (type(count := tensor.numel()) is not int or count > _SMALL):
            return True
    return False


def needs_of_this_pass(ctx: Context) -> tuple[bool, ...]:
    """`needs_input_grad`, less what this backward pass doesn't lead to."""
    needs = ctx.needs_input_grad
    # The engine doesn't know a node that stands inside a view's.
    if needs.count(True) < 2 or getattr(ctx, "is_inside_view", False):
        return needs
    return gradients_wanted(ctx)


class NodeContext(Context, Protocol):
    kept: Sequence[object]  # what the printed `forward` keeps, other than tensors
    is_inside_view: bool
    values: list[object]  # those of `op.parameters`, until the node is made
    modes: tuple[bool, bool]  # the caller's


class Node:
    """Makes nodes with an edge for each differentiable input. ListNode also takes lists."""

    def __init__(self, op: Op) -> None:
        self.op, self.derivatives = op, op.derivatives

    @cached_property
    def apply(self) -> Callable[..., object]:
        """Does what `record` does, for a call that can have no tangents."""
        forward, backward = self.derivatives.forward, self.derivatives.backward
        if forward is None or backward is None:
            return self.record
        apply: Callable[..., object] = node_class(self.op.name, forward, backward).apply
        return apply

    def call(self, keys: Keys, /, *args: object, **kwargs: object) -> object:
        """An Autograd kernel that serves forward mode and torch.func too."""
        op = self.op
        with below_autograd():
            returned = op.redispatch(keys & AFTER_AUTOGRAD, *args, **kwargs)
        arguments = op.gather(args, kwargs)
        inputs = [arguments[name] for name in self.derivatives.inputs]
        if is_differentiated(*(tensor for one in inputs for tensor in tensors_in(one))):
            record = self.record if may_have_tangents() else self.apply
            record([*arguments.values(), *op.unpack(returned)], *inputs)
        return returned

    def record(self, values: list[object], *inputs: object) -> None:
        """Give the outputs among `values` their history. This empties the list."""
        try:
            apply_node(self._function, (values, differentiation_modes()), *inputs)
        finally:  # checkpointing ends its recomputation by raising in there
            values.clear()

    @cached_property
    def _function(self) -> type[torch.autograd.Function]:
        def forward(
            ctx: NodeContext, call: tuple[list[object], tuple[bool, bool]], *inputs: Tensor | None
        ) -> object:
            ctx.values, ctx.modes = call
            return self.forward(ctx, inputs)

        def backward(ctx: NodeContext, *grads: Tensor | None) -> Sequence[object]:
            return self.backward(ctx, grads)

        def jvp(ctx: NodeContext, _call: None, *tangents: Tensor | None) -> Sequence[object]:
            return self.jvp(ctx, tangents)

        return node_class(self.op.name, forward, backward, jvp)

    def forward(self, ctx: NodeContext, inputs: Sequence[Tensor | None]) -> object:
        if self.derivatives.forward:
            return self.derivatives.forward(ctx, ctx.values, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(self.picked(ctx, self.derivatives.outputs))

    def backward(self, ctx: NodeContext, grads: Sequence[Tensor | None]) -> Sequence[object]:
        if self.derivatives.backward:
            return self.derivatives.backward(ctx, *grads)
        if tensors_in(grads):
            raise not_implemented(self.op, "derivative")
        return (None,) * len(ctx.needs_input_grad)

    def jvp(self, ctx: NodeContext, tangents: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        inputs, outputs = self.labels(ctx)
        given = zip(inputs, tangents, strict=True)
        incoming = {label: tangent for label, tangent in given if tangent is not None}
        # A node runs with both modes off, but outer levels of torch.func must see the formulas.
        with set_differentiation_modes(*ctx.modes):
            primals = dict(zip(self.op.parameters, map_tensors(primal, ctx.values), strict=True))
            found = tangents_of_results(self.op, primals, incoming)
        return tuple(map(found.get, outputs))

    def picked(self, ctx: NodeContext, names: Sequence[str]) -> list[object]:
        values = dict(zip(self.op.parameters, ctx.values, strict=True))
        return [values[name] for name in names]

    def labels(self, ctx: NodeContext) -> tuple[Sequence[str], Sequence[str]]:
        """The labels of the node's inputs, and those of its outputs."""
        return self.derivatives.inputs, self.derivatives.outputs
