"""How a wrapper calls its op.

Each trip from the dispatcher into Python costs microseconds. So when nothing stands above autograd,
this does the Autograd kernel's work itself, and enters the dispatcher once, below it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import private
from .description import StableOp
from .record import Record
from .stubs import raise_if_unimplemented


def caller(op: StableOp) -> Callable[..., Any]:
    is_positional = not any(p.is_keyword_only or p.list_size for p in op.arguments)
    dispatch = private.function_of(op.overload) if is_positional else op.call_by_position
    has_shortcut = not (op.is_implicit or op.mutates or op.has_tensor_lists)
    places = [list(op.parameters).index(name) for name in op.inputs if op.outputs]
    apply = _node(op, dispatch).apply

    def call(*args: Any) -> Any:
        try:
            if not has_shortcut or private.is_anything_above_autograd(args):
                return dispatch(*args)
            if torch.is_grad_enabled():
                for place in places:
                    if getattr(args[place], "requires_grad", False):
                        return apply(args, *[args[i] for i in places if args[i] is not None])
            with private.autograd_excluded():
                return dispatch(*args)
        except RuntimeError as error:
            raise_if_unimplemented(error)
            raise

    return call


def _node(op: StableOp, dispatch: Callable[..., Any]) -> Any:
    names, results = tuple(op.parameters), tuple(result.name for result in op.returns)
    place = {name: index for index, name in enumerate(names)}
    tensors = [place[name] for name in op.tensor_names]
    constant = [place[n] for n in results if n in op.tensor_names and n not in op.outputs]
    every_input = tuple(op.inputs)

    def forward(ctx: Any, args: tuple[Any, ...], *given: torch.Tensor) -> Any:
        with private.autograd_excluded():
            returned = dispatch(*args)
        values = [*args, *returned] if len(results) > 1 else [*args, returned]
        if constant:
            ctx.mark_non_differentiable(*(values[i] for i in constant if values[i] is not None))
        inputs = every_input
        if len(given) < len(inputs):
            inputs = tuple(name for name in inputs if args[place[name]] is not None)
        saved, shapes, uses_dims = op.uses(inputs, ctx.needs_input_grad)
        if shapes or uses_dims:
            ctx.kept = record = Record(op, dict(zip(names, values, strict=True)), inputs, results)
            record.save(ctx)
            record.drop_tensors()
            return returned
        # The same, with the Record left for backward to make.
        ctx.save_for_backward(*[t for name in saved if (t := values[place[name]]) is not None])
        ctx.set_materialize_grads(False)
        for index in tensors:
            values[index] = values[index] is not None or None
        ctx.kept = values, inputs, saved
        return returned

    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        record = ctx.kept
        if isinstance(record, tuple):
            values, inputs, saved = record
            record = Record(op, dict(zip(names, values, strict=True)), inputs, results)
            record.saved = saved
        return None, *record.backward(ctx, grads)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(op.name, (private.SingleLevelFunction,), methods)
