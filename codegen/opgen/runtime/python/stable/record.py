"""What a node keeps of a forward call, and how it runs the formulas. It mirrors backward.ipp."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import private
from ..call import Call
from ..values import map_tensors, tensors_in
from .description import Formula, StableOp
from .formula import Derivative, Metadata


class Record:
    """The node's first input is not a tensor; `inputs` and `outputs` name those that are."""

    def __init__(
        self, op: StableOp, values: dict[str, Any], inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.op = op
        self.values = values
        self.inputs = inputs
        self.outputs = outputs
        self.saved: Sequence[str] = ()
        self.bound: dict[str, Any] = {}
        self.stand_ins: dict[str, Metadata] = {}

    def missing(self, what: str) -> NotImplementedError:
        is_opaque = self.op.name.endswith("::_opgen_opaque")
        why = self.values["why"] if is_opaque else f"{self.op.name}: the {what} is not implemented"
        return NotImplementedError(why)

    def bind_dims(self) -> None:
        if self.op.bind and not self.bound:
            self.op.bind(call := Call(self.op, self.values))
            self.bound = call.bound

    def save(self, ctx: Any) -> None:
        """Keep what the needed gradients use."""
        values = self.values
        self.saved, shapes, uses_dims = self.op.uses(self.inputs, ctx.needs_input_grad)
        if uses_dims:
            self.bind_dims()
        for name in shapes:
            if values[name] is not None:
                self.stand_ins[name] = Metadata(values[name])
        tensors: list[Tensor] = []
        for name in self.saved:
            tensors += [values[name]] if type(values[name]) is Tensor else tensors_in(values[name])
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    def drop_tensors(self) -> None:
        """`True` stands for a tensor that is present, and held elsewhere or not at all."""
        values = self.values
        for name in self.op.tensor_names:
            is_single = type(values[name]) is Tensor
            values[name] = is_single or map_tensors(lambda _: True, values[name])

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        if all(grad is None for grad in grads):
            return [None] * len(self.inputs)
        if not self.op.derivatives:
            raise self.missing("derivative")
        wanted = [name for i, name in enumerate(self.inputs) if private.is_gradient_wanted(ctx, i)]
        self.check_covered(wanted, self.op.derivatives, "derivative for")
        tensors = iter(ctx.saved_tensors)
        values = self.values | {name: _fill(self.values[name], tensors) for name in self.saved}
        seeds = zip(self.outputs, grads, strict=True)
        sums = self.derive(values, seeds, wanted, self.op.derivatives)
        for name in sums.keys() & self.stand_ins.keys() if len(self.op.outputs) > 1 else ():
            # A term that was left out may have been the one with the full shape.
            full = torch.broadcast_shapes(sums[name].shape, self.stand_ins[name].shape)
            sums[name] = sums[name].expand(full)
        return [sums.get(name) for name in self.inputs]

    def check_covered(self, wanted: Sequence[str], formulas: Sequence[Formula], what: str) -> None:
        for name in wanted:
            if not any(name in formula.targets for formula in formulas):
                raise self.missing(f"{what} {name}")

    def derive(
        self,
        values: dict[str, Any],
        seeds: Iterable[tuple[str, Tensor | None]],
        wanted: Sequence[str],
        formulas: Sequence[Formula],
    ) -> dict[str, Tensor]:
        call = Derivative(self.op, values, dict(seeds), wanted)
        call.bound, call.stand_ins = self.bound, self.stand_ins
        with private.without_autocast():
            return call.run(formulas)


def _fill(hollow: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(hollow, list):
        return [_fill(item, tensors) for item in hollow]
    return None if hollow is None else next(tensors)
