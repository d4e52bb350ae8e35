"""The Autograd kernel of every op, and its node.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
here for each other level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import private
from .call import Call
from .derivative import Derivative, Metadata
from .description import Formula, Op
from .values import equal, is_known, map_tensors, show, tensors_in


def autograd_kernel(op: Op) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        returned = private.below_autograd(op.overload, keys, args, kwargs)
        if op.outputs:
            values = op.gather(args, kwargs)
            inputs = [tensor for name in op.inputs for tensor in tensors_in(values[name])]
            if needs_grad(inputs) or any(map(private.has_tangent, inputs)):
                record(op, values, returned, op.outputs)
        return returned

    return kernel


def needs_grad(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def can_differentiate(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def not_implemented(op: Op, what: str) -> NotImplementedError:
    return NotImplementedError(f"{op.name}: the {what} is not implemented")


def record(op: Op, values: dict[str, Any], returned: Any, outputs: Sequence[str]) -> None:
    """Give the results of a call that has run their history and their tangents."""
    for result, value in zip(op.returns, op.unpack(returned), strict=True):
        values[result.name] = value
    saved, input_tensors, output_tensors = _SavedCall(op, values), [], []
    for name in op.inputs:
        for tensor in tensors_in(values[name]):
            saved.inputs.append(name)
            input_tensors.append(tensor)
    for name in outputs:
        for tensor in filter(can_differentiate, tensors_in(values[name])):
            saved.outputs.append(name)
            output_tensors.append(tensor)
    if output_tensors:
        private.apply_node(_node(op), (saved, output_tensors), *input_tensors)
        for name in op.tensor_names:  # `True` stands for a tensor that is saved, or not needed
            values[name] = type(values[name]) is Tensor or map_tensors(lambda _: True, values[name])


@cache
def _node(op: Op) -> Any:
    def forward(ctx: Any, call: tuple[_SavedCall, list[Tensor]], *_inputs: Tensor) -> Any:
        ctx.saved_call = call[0]
        ctx.saved_call.save(ctx)
        return tuple(call[1])

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.saved_call.backward(ctx, grads)

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> Any:
        return ctx.saved_call.jvp(tangents)

    return private.node_class(op.name, forward, backward, jvp)


class _SavedCall:
    """What a node keeps of a forward call, and how it runs the formulas."""

    def __init__(self, op: Op, values: dict[str, Any]) -> None:
        self.op = op
        self.values = values
        self.modes = private.differentiation_modes()
        self.inputs: list[str] = []  # a name for each tensor that the node takes
        self.outputs: list[str] = []  # and for each that it gives
        self.saved: dict[str, None] = {}
        self.shapes: dict[str, Metadata] = {}
        self.bound: dict[str, Any] = {}

    def save(self, ctx: Any) -> None:
        """Keep what the needed gradients use."""
        values, needed = self.values, ctx.needs_input_grad
        wanted = [name for index, name in enumerate(self.inputs, 1) if needed[index]]
        for formula in _formulas_for(wanted, self.op.derivatives):
            self.saved.update(dict.fromkeys(formula.tensors))
            for name in formula.shapes:
                if values[name] is not None:
                    self.shapes[name] = Metadata(values[name])
            if formula.dims:
                self._bind_dims()
        ctx.save_for_backward(*[t for name in self.saved for t in tensors_in(values[name])])
        ctx.set_materialize_grads(False)

    def _bind_dims(self) -> None:
        if self.op.bind and not self.bound:
            self.op.bind(call := Call(self.op, self.values))
            self.bound = call.bound

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        op = self.op
        incoming = {
            n: grad for n, grad in zip(self.outputs, grads, strict=True) if grad is not None
        }
        if not incoming:
            return [None] * len(self.inputs)
        if not op.derivatives:
            raise not_implemented(op, "derivative")
        wanted = [name for i, name in enumerate(self.inputs) if private.is_gradient_wanted(ctx, i)]
        formulas = self._cover(wanted, op.derivatives, "derivative for")
        tensors = iter(ctx.saved_tensors)
        values = self.values | {name: _fill(self.values[name], tensors) for name in self.saved}
        sums = Derivative(op, values, self.bound, self.shapes, incoming, wanted).derive(formulas)
        for name in sums.keys() & self.shapes.keys() if len(op.outputs) > 1 else ():
            # A term that was left out may have been the one with the full shape.
            with suppress(RuntimeError):  # autograd reports a shape that is wrong
                full = torch.broadcast_shapes(sums[name].shape, self.shapes[name].shape)
                sums[name] = sums[name].expand(full)
        return [sums.get(name) for name in self.inputs]

    def jvp(self, tangents: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        op = self.op
        if not op.tangents:
            raise not_implemented(op, "forward-mode derivative")
        incoming = {name: t for name, t in zip(self.inputs, tangents, strict=True) if t is not None}
        for name in incoming:
            if name not in op.covered_by_tangents:
                raise not_implemented(op, f"forward-mode derivative for {name}")
        formulas = self._cover(self.outputs, op.tangents, "forward-mode derivative of")
        if any(formula.dims for formula in formulas):
            self._bind_dims()
        # A node runs with both modes off, but outer levels of torch.func must see the formulas.
        with private.set_differentiation_modes(*self.modes):
            primals = {name: map_tensors(private.primal, v) for name, v in self.values.items()}
            sums = Derivative(op, primals, self.bound, {}, incoming, self.outputs).derive(formulas)
            return tuple(self._fitted(name, sums[name]) for name in self.outputs)

    def _cover(self, wanted: list[str], formulas: Sequence[Formula], what: str) -> list[Formula]:
        chosen = _formulas_for(wanted, formulas)
        covered = [target for formula in chosen for target in formula.targets]
        for name in wanted:
            if name not in covered:
                raise not_implemented(self.op, f"{what} {name}")
        return chosen

    def _fitted(self, name: str, tangent: Tensor) -> Tensor:
        """A later in-place op on the result changes its tangent, which must then be its own."""
        result = self.values[name]
        if not is_known(equal(tangent.shape, result.shape)):
            try:
                tangent = tangent.expand(result.shape)
            except RuntimeError:
                gave = f"must be {show(result)}, but its formula gave {show(tangent)}"
                raise RuntimeError(f"{self.op.name}: the tangent of {name} {gave}") from None
        return tangent.to(result.dtype, copy=True)


def _formulas_for(wanted: list[str], formulas: Sequence[Formula]) -> list[Formula]:
    names = set(wanted)
    return [formula for formula in formulas if not names.isdisjoint(formula.targets)]


def _fill(hollow: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(hollow, list):
        return [_fill(item, tensors) for item in hollow]
    return None if hollow is None else next(tensors)
