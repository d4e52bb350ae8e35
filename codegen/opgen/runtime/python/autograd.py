"""The Autograd kernel of every op, and its node.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
here for each other level.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import compress
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from . import private
from .call import Call
from .derivative import Derivative, Metadata, Needs, not_implemented, tangents_of_results
from .description import Op
from .memo import SMALL
from .values import by_label, map_tensors, name_of, tensors_in


def autograd_kernel(op: Op) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        returned = private.below_autograd(op.overload, keys, args, kwargs)
        if op.outputs:
            arguments = op.gather(args, kwargs)
            inputs = [tensor for name in op.inputs for tensor in tensors_in(arguments[name])]
            if needs_grad(inputs) or any(map(private.has_tangent, inputs)):
                values = [*arguments.values(), *op.unpack(returned)]
                recorder_for(op, values).record(values, private.differentiation_modes())
        return returned

    return kernel


def needs_grad(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def recorder_for(op: Op, values: Sequence[Any], may_ask_engine: bool = True) -> "Recorder":
    """`values` are those of `op.parameters`. It serves all calls of the same signature."""
    named = dict(zip(op.parameters, values, strict=True))
    inputs = by_label(named, op.inputs)
    outputs = by_label(named, op.outputs) if op.has_tensor_lists else op.outputs
    counts = (tensor.numel() for tensor in inputs.values())
    is_large = may_ask_engine and not all(type(n) is int and n <= SMALL for n in counts)
    flags = tuple([tensor.requires_grad for tensor in inputs.values()])
    return _recorder(op, tuple(inputs), tuple(outputs), flags, is_large)


def picker(op: Op, labels: Sequence[str]) -> Callable[[Any], Any]:
    positions = [op.positions[name] for name in dict.fromkeys(map(name_of, labels))]
    if op.has_tensor_lists:
        return lambda values: [tensor for i in positions for tensor in tensors_in(values[i])]
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Recorder:
    """Makes the nodes of calls that are alike. A node has an edge for each label of `inputs`."""

    def __init__(
        self, op: Op, inputs: Sequence[str], outputs: Sequence[str], flags: Any, is_large: bool
    ) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.needs = needs = Needs(list(compress(inputs, flags)), op.derivatives)
        self.asks_engine = len(needs.wanted) > 1 and (bool(needs.missing) or is_large)
        self.pick_inputs, self.pick_outputs = picker(op, inputs), picker(op, outputs)
        self.pick_saved = picker(op, needs.tensors)
        self.tensors = [op.positions[name] for name in op.tensor_names]
        self.node = _node(op)

    def record(self, values: list[Any], modes: Any = None, node: Any = None, *inputs: Any) -> None:
        """Without `modes`, no input has a tangent, and no transform is active."""
        apply = (
            partial(private.apply_node, node or self.node) if modes else (node or self.node).apply
        )
        try:
            apply((self, values, modes), *(inputs or self.pick_inputs(values)))
        finally:  # checkpointing ends its recomputation by raising in there
            for i in self.tensors:  # `True` stands for a tensor that is saved, or not needed
                values[i] = type(values[i]) is Tensor or map_tensors(lambda _: True, values[i])


_recorder = lru_cache(maxsize=4096)(Recorder)


@cache
def _node(op: Op) -> Any:
    return private.node_class(op.name, forward, backward, jvp)


def forward(ctx: Any, call: tuple[Recorder, list[Any], Any], *_inputs: Tensor) -> Any:
    recorder, values, _ = ctx.call = call
    ctx.save_for_backward(*recorder.pick_saved(values))
    ctx.set_materialize_grads(False)
    if recorder.needs.shapes or recorder.needs.dims:
        named = dict(zip(recorder.op.parameters, values, strict=True))
        ctx.shapes = {n: Metadata(t) for n, t in by_label(named, recorder.needs.shapes).items()}
        ctx.bound = Call(recorder.op, named).bind_dims() if recorder.needs.dims else {}
    return tuple(recorder.pick_outputs(values))


def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    recorder, kept, _ = ctx.call
    op, needs, incoming = recorder.op, recorder.needs, {}
    for index, grad in enumerate(grads):
        if grad is not None:
            incoming[recorder.outputs[index]] = grad
    if not incoming:
        return (None,) * (1 + len(recorder.inputs))
    if not op.derivatives:
        raise not_implemented(op, "derivative")
    values, saved = dict(zip(op.parameters, kept)), iter(ctx.saved_tensors)  # noqa: B905
    for name in needs.tensors:
        values[name] = _filled(values[name], saved) if op.has_tensor_lists else next(saved)
    bound, shapes = (ctx.bound, ctx.shapes) if needs.shapes or needs.dims else ({}, {})
    if recorder.asks_engine:
        flags = private.gradients_wanted(ctx)[1:]
        needs = _recorder(op, recorder.inputs, recorder.outputs, flags, True).needs
    if needs.missing:
        raise not_implemented(op, f"derivative for {needs.missing[0]}")
    sums = Derivative(op, values, bound, shapes, incoming, needs.wanted).derive(needs.steps)
    for label in sums.keys() & shapes.keys() if len(op.outputs) > 1 else ():
        # A term that was left out may have been the one with the full shape.
        with suppress(RuntimeError):  # autograd reports a shape that is wrong
            full = torch.broadcast_shapes(sums[label].shape, shapes[label].shape)
            sums[label] = sums[label].expand(full)
    return None, *map(sums.get, recorder.inputs)


def _filled(hollow: Any, saved: Any) -> Any:
    if isinstance(hollow, list):
        return [item and next(saved) for item in hollow]
    return hollow and next(saved)


def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
    recorder, values, modes = ctx.call
    op = recorder.op
    incoming = {name: t for name, t in zip(recorder.inputs, tangents, strict=True) if t is not None}
    # A node runs with both modes off, but outer levels of torch.func must see the formulas.
    with private.set_differentiation_modes(*modes):
        primals = {
            n: map_tensors(private.primal, v) for n, v in zip(op.parameters, values, strict=True)
        }
        return tuple(map(tangents_of_results(op, primals, incoming).get, recorder.outputs))
