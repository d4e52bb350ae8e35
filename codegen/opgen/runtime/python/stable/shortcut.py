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
from .record import Node, Record
from .stubs import raise_if_unimplemented


def caller(op: StableOp) -> Callable[..., Any]:
    is_positional = not any(p.is_keyword_only or p.list_size for p in op.arguments)
    dispatch = private.function_of(op.overload) if is_positional else op.call_by_position
    has_shortcut = not (op.is_implicit or op.mutates or op.has_tensor_lists)
    names, results = tuple(op.parameters), tuple(result.name for result in op.returns)
    places = [(name, names.index(name)) for name in op.inputs]
    constant = [name for name in results if name in op.tensor_names and name not in op.outputs]

    def forward(ctx: Any, given: tuple[Any, Any], *_tensors: torch.Tensor) -> Any:
        args, inputs = given
        with private.autograd_excluded():
            returned = dispatch(*args)
        everything = (*args, *returned) if len(results) > 1 else (*args, returned)
        values = dict(zip(names, everything, strict=True))
        if constant:
            ctx.mark_non_differentiable(*(values[n] for n in constant if values[n] is not None))
        ctx.record = record = Record(op, values, inputs, results)
        record.save(ctx)
        record.drop_tensors()
        return returned

    node: Any = type(op.name, (Node,), {"forward": staticmethod(forward)})

    def call(*args: Any) -> Any:
        try:
            if not has_shortcut or private.is_anything_above_autograd(args):
                return dispatch(*args)
            if not (op.outputs and torch.is_grad_enabled() and private.any_requires_grad(*args)):
                with private.autograd_excluded():
                    return dispatch(*args)
            present = {name: args[place] for name, place in places if args[place] is not None}
            return node.apply((args, tuple(present)), *present.values())
        except RuntimeError as error:
            raise_if_unimplemented(error)
            raise

    return call
