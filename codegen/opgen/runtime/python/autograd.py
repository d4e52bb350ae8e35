"""The Autograd kernel of every op, and its node.

A node serves one level of torch.func, as a built-in op's does. The dispatcher brings the call back
here for each other level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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
from .values import map_tensors, tensors_in


def autograd_kernel(op: Op) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        returned = private.below_autograd(op.overload, keys, args, kwargs)
        if op.outputs:
            values = op.gather(args, kwargs)
            inputs = [tensor for name in op.inputs for tensor in tensors_in(values[name])]
            if needs_grad(inputs) or any(map(private.has_tangent, inputs)):
                record(op, list(values.values()), returned, op.outputs)
        return returned

    return kernel


def needs_grad(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def record(op: Op, arguments: Sequence[Any], returned: Any, outputs: Sequence[str]) -> None:
    """Give the results of a call that has run their history and their tangents."""
    values = [*arguments, *op.unpack(returned)]
    recorder_for(op, values, outputs).record(values, private.differentiation_modes())


def recorder_for(op: Op, values: Sequence[Any], outputs: Sequence[str]) -> Recorder:
    """`values` are the arguments, then the results. It serves all calls of the same signature."""
    inputs, given = _flattened(op, op.inputs, values)
    counts = [tensor.numel() for tensor in given if tensor is not None]
    flags = tuple(tensor is not None and tensor.requires_grad for tensor in given)
    is_small = all(type(count) is int and count <= SMALL for count in counts)
    return _recorder(op, inputs, _flattened(op, outputs, values)[0], flags, is_small)


def _flattened(op: Op, names: Sequence[str], values: Sequence[Any]) -> tuple[tuple[str, ...], Any]:
    """A tensor or None for each name, or for each item if it is a list; and its name."""
    pairs = []
    for name in names:
        value = values[op.positions[name]]
        pairs += [
            (name, item) for item in (value or [] if op.parameters[name].is_list else [value])
        ]
    return tuple(name for name, _ in pairs), tuple(item for _, item in pairs)


def _picker(op: Op, names: Sequence[str]) -> Callable[[Any], Any]:
    if op.has_tensor_lists:
        return lambda values: _flattened(op, list(dict.fromkeys(names)), values)[1]
    positions = [op.positions[name] for name in names]
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Recorder:
    """Makes the nodes of calls that are alike. A node has an edge for each of `inputs`."""

    def __init__(
        self,
        op: Op,
        inputs: Sequence[str],
        outputs: Sequence[str],
        flags: Sequence[bool],
        is_small: bool,
    ) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.needs = needs = Needs(list(compress(inputs, flags)), op.derivatives)
        self.asks_engine = len(needs.wanted) > 1 and (bool(needs.missing) or not is_small)
        self.pick_inputs, self.pick_outputs = _picker(op, inputs), _picker(op, outputs)
        self.pick_saved = _picker(op, needs.tensors)
        self.tensors = [op.positions[name] for name in op.tensor_names]
        self.node = _node(op)

    def record(self, values: list[Any], modes: Any = None) -> None:
        """Without `modes`, no input has a tangent, and no transform is active."""
        apply = partial(private.apply_node, self.node) if modes else self.node.apply
        try:
            apply((self, values, modes), *self.pick_inputs(values))
        finally:  # checkpointing ends its recomputation by raising in there
            for i in self.tensors:  # `True` stands for a tensor that is saved, or not needed
                values[i] = type(values[i]) is Tensor or map_tensors(lambda _: True, values[i])


_recorder = lru_cache(maxsize=4096)(Recorder)


@cache
def _node(op: Op) -> Any:
    return private.node_class(op.name, forward, backward, jvp)


def forward(ctx: Any, call: tuple[Recorder, list[Any], Any], *_inputs: Tensor | None) -> Any:
    recorder, values, _ = ctx.call = call
    ctx.save_for_backward(*recorder.pick_saved(values))
    ctx.set_materialize_grads(False)
    if recorder.needs.shapes or recorder.needs.dims:
        named = dict(zip(recorder.op.parameters, values, strict=True))
        ctx.shapes = {n: Metadata(named[n]) for n in recorder.needs.shapes if named[n] is not None}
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
        needs = _recorder(op, recorder.inputs, recorder.outputs, flags, False).needs
    if needs.missing:
        raise not_implemented(op, f"derivative for {needs.missing[0]}")
    sums = Derivative(op, values, bound, shapes, incoming, needs.wanted).derive(needs.steps)
    for name in sums.keys() & shapes.keys() if len(op.outputs) > 1 else ():
        # A term that was left out may have been the one with the full shape.
        with suppress(RuntimeError):  # autograd reports a shape that is wrong
            full = torch.broadcast_shapes(sums[name].shape, shapes[name].shape)
            sums[name] = sums[name].expand(full)
    return None, *map(sums.get, recorder.inputs)


def _filled(hollow: Any, tensors: Iterator[Tensor]) -> Any:
    return [next(tensors) for _ in hollow] if isinstance(hollow, list) else next(tensors)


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
