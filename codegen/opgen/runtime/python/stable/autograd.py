"""The Autograd kernel of every op. It mirrors autograd.ipp.

Under torch.func, the dispatcher brings a call back here for each level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import private
from ..values import equal, is_known, map_tensors, show, tensors_in
from .description import StableOp
from .record import Record
from .stubs import raise_if_unimplemented


def autograd_kernel(op: StableOp) -> Callable[..., Any]:
    node = type(op.name, (_Node,), {})
    below = private.below_autograd(op.overload, op.mutates)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            may_record = torch.is_grad_enabled() and private.any_requires_grad(*args, **kwargs)
            if not (may_record or private.is_forward_mode_on()):
                return below(keys, args, kwargs)
            run = _Run(op, op.gather(args, kwargs), lambda: below(keys, args, kwargs))
            if op.mutates:
                run.refuse_history()
            return run.record_with(node)
        except RuntimeError as error:
            raise_if_unimplemented(error)
            raise

    return kernel


def _can_differentiate(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _has_tangent(tensor: Tensor) -> bool:
    is_on = private.is_forward_mode_on()
    return is_on and forward_ad.unpack_dual(tensor, level=0).tangent is not None


def _primal(tensor: Tensor) -> Tensor:
    return forward_ad.unpack_dual(tensor, level=0).primal if _has_tangent(tensor) else tensor


class _Run:
    """One forward call."""

    def __init__(self, op: StableOp, values: dict[str, Any], below: Callable[[], Any]) -> None:
        self.op = op
        self.values = values
        self.below = below
        self.modes = torch.is_grad_enabled(), private.is_forward_grad_enabled()
        self.tensors = [tensor for name in op.inputs for tensor in tensors_in(values[name])]
        names = tuple(name for name in op.inputs for _ in tensors_in(values[name]))
        self.record = Record(op, values, names, ())
        self.is_dual = any(map(_has_tangent, self.tensors))

    def refuse_history(self) -> None:
        """No formula covers a mutation, so what it writes gets a history that raises."""
        mutated = (parameter.name for parameter in self.op.arguments if parameter.is_mutated)
        written = [(name, t) for name in mutated for t in tensors_in(self.values[name])]
        if self.is_dual or any(_has_tangent(tensor) for _, tensor in written):
            raise self.record.missing("forward-mode derivative")
        message = str(self.record.missing("derivative"))
        for name, tensor in written:
            if _can_differentiate(tensor):
                others = [t for t in self.tensors if t is not tensor and name in self.op.inputs]
                private.apply_node(_Overwritten, tensor, message, *others)

    def record_with(self, node: Any) -> Any:
        needs_grad = self.modes[0] and any(tensor.requires_grad for tensor in self.tensors)
        if not self.op.outputs or not (needs_grad or self.is_dual):
            return self.below()
        recorded = iter(private.apply_node(node, self, *self.tensors))
        results = {result.name: self.values[result.name] for result in self.op.returns}
        for name in self.op.outputs:
            results[name] = map_tensors(
                lambda tensor: next(recorded) if _can_differentiate(tensor) else tensor,
                results[name],
            )
        self.record.drop_tensors()
        del self.below, self.tensors  # the node still points here
        return self.op.pack(list(results.values()))

    def forward(self, ctx: Any) -> tuple[Tensor, ...]:
        op, values = self.op, self.values
        # A function runs with both modes off, but outer levels of torch.func must see this call.
        with private.differentiation_modes(*self.modes):
            returned = self.below()
        values.update(zip((result.name for result in op.returns), op.unpack(returned), strict=True))
        found = [(name, tensor) for name in op.outputs for tensor in tensors_in(values[name])]
        outputs = [(name, tensor) for name, tensor in found if _can_differentiate(tensor)]
        self.record.outputs = [name for name, _ in outputs]
        self.record.save(ctx)
        return tuple(tensor for _, tensor in outputs)

    def jvp(self, tangents: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        op, record = self.op, self.record
        if not op.tangents:
            raise record.missing("forward-mode derivative")
        seeds = list(zip(record.inputs, tangents, strict=True))
        for name, tangent in seeds:
            if tangent is not None and name not in op.covered_by_tangents:
                raise record.missing(f"forward-mode derivative for {name}")
        record.check_covered(record.outputs, op.tangents, "forward-mode derivative of")
        if any(formula.dims for formula in op.tangents):
            record.bind_dims()
        with private.differentiation_modes(*self.modes):
            primals = {name: map_tensors(_primal, value) for name, value in self.values.items()}
            sums = record.derive(primals, seeds, record.outputs, op.tangents)
            return tuple(self._fitted(name, sums[name]) for name in record.outputs)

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


class _Node(private.SingleLevelFunction):
    """A function for one level of torch.func only, as a built-in op's node is."""

    @staticmethod
    def forward(ctx: Any, run: _Run, *_inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.run, ctx.record = run, run.record
        return run.forward(ctx)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.record.backward(ctx, grads)

    @staticmethod
    def jvp(ctx: Any, _run: None, *tangents: Tensor | None) -> Any:
        return ctx.run.jvp(tangents)


class _Overwritten(private.SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, written: Tensor, message: str, *_inputs: Tensor) -> Tensor:
        ctx.message = message
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *_grads: Tensor) -> Any:
        raise NotImplementedError(ctx.message)
