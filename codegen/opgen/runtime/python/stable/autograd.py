"""The Autograd kernel of every op. It mirrors autograd.ipp and backward.ipp.

The node is a function for one level of torch.func only, as a built-in op's is. The dispatcher
brings the call back here for each further level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import private
from ..call import Call
from ..values import equal, is_known, map_tensors, show, tensors_in
from .description import Formula, StableOp
from .formula import Derivative, Metadata
from .stubs import raise_if_unimplemented


def autograd_kernel(op: StableOp) -> Callable[..., Any]:
    mutates = any(parameter.is_mutated for parameter in op.arguments)
    node = type(op.name, (_Node,), {})
    below = private.below_autograd(op.overload, mutates)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            may_record = torch.is_grad_enabled() and private.any_requires_grad(*args, **kwargs)
            if not (may_record or private.is_forward_mode_on()):
                return below(keys, args, kwargs)
            values = op.gather(args, kwargs)
            run = _Run(op, values, lambda: below(keys, args, kwargs))
            return run.mutate() if mutates else run.record(node)
        except RuntimeError as error:
            raise_if_unimplemented(error)
            raise

    return kernel


def _can_differentiate(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _has_tangent(tensor: Tensor) -> bool:
    return (
        private.is_forward_mode_on() and forward_ad.unpack_dual(tensor, level=0).tangent is not None
    )


class _Run:
    """One forward call. The node keeps it, without its tensors."""

    def __init__(self, op: StableOp, values: dict[str, Any], below: Callable[[], Any]) -> None:
        self.op = op
        self.values = values
        self.below: Any = below
        self.modes = torch.is_grad_enabled(), private.is_forward_grad_enabled()
        self.inputs = [(name, t) for name in op.inputs for t in tensors_in(values[name])]
        self.input_names = [name for name, _ in self.inputs]
        self.output_names: list[str] = []
        self.bound: dict[str, Any] = {}
        self.stand_ins: dict[str, Metadata] = {}
        self.saved: list[str] = []
        self.is_dual = any(_has_tangent(tensor) for _, tensor in self.inputs)
        self.refusal = values["why"] if op.name.endswith("::_opgen_opaque") else ""

    def missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(self.refusal or f"{self.op.name}: the {what} is not implemented")

    def record(self, node: Any) -> Any:
        tensors = [tensor for _, tensor in self.inputs]
        needs_grad = self.modes[0] and any(tensor.requires_grad for tensor in tensors)
        if not self.op.outputs or not (needs_grad or self.is_dual):
            return self.below()
        outputs = iter(private.apply_node(node, self, *tensors))
        results = [
            map_tensors(
                lambda t: next(outputs) if _can_differentiate(t) else t, self.values[r.name]
            )
            if r.name in self.op.outputs
            else self.values[r.name]
            for r in self.op.returns
        ]
        for name, parameter in self.op.parameters.items():
            if parameter.holds_tensors:
                self.values[name] = map_tensors(lambda _: True, self.values[name])
        self.below, self.inputs = None, []
        return self.op.pack(results)

    def mutate(self) -> Any:
        """No formula covers a mutation, so what it writes gets a history that raises."""
        mutated = (parameter.name for parameter in self.op.arguments if parameter.is_mutated)
        written = [(name, t) for name in mutated for t in tensors_in(self.values[name])]
        if self.is_dual or any(_has_tangent(tensor) for _, tensor in written):
            raise self.missing("forward-mode derivative")
        inputs = [tensor for _, tensor in self.inputs]
        for name, tensor in written:
            if _can_differentiate(tensor):
                others = [
                    other for other in inputs if other is not tensor and name in self.op.inputs
                ]
                private.apply_node(_Overwritten, tensor, str(self.missing("derivative")), *others)
        return self.record(_Node)

    def forward(self, ctx: Any) -> tuple[Tensor, ...]:
        op, values = self.op, self.values
        # A function runs with both modes off, but outer levels of torch.func must see this call.
        with private.differentiation_modes(*self.modes):
            returned = self.below()
        values.update(zip((result.name for result in op.returns), op.unpack(returned), strict=True))
        outputs = [
            (n, t) for n in op.outputs for t in tensors_in(values[n]) if _can_differentiate(t)
        ]
        self.output_names = [name for name, _ in outputs]

        needed = {
            n for n, needs in zip(self.input_names, ctx.needs_input_grad[1:], strict=True) if needs
        }
        formulas = [f for f in op.derivatives if self.modes[0] and not needed.isdisjoint(f.targets)]
        if op.bind and any(f.dims for f in (*formulas, *(op.tangents if self.is_dual else ()))):
            op.bind(call := Call(op, values))
            self.bound = call.bound
        for name in (name for formula in formulas for name in formula.shapes):
            if values[name] is not None:
                self.stand_ins[name] = Metadata(values[name])
        self.saved = list(dict.fromkeys(name for formula in formulas for name in formula.tensors))
        ctx.save_for_backward(
            *(tensor for name in self.saved for tensor in tensors_in(values[name]))
        )
        ctx.set_materialize_grads(False)
        return tuple(tensor for _, tensor in outputs)

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        names = self.input_names
        if all(grad is None for grad in grads):
            return [None] * len(names)
        if not self.op.derivatives:
            raise self.missing("derivative")
        wanted = [
            name for index, name in enumerate(names) if private.is_gradient_wanted(ctx, index)
        ]
        self.check_covered(wanted, self.op.derivatives, "derivative for")
        values, tensors = dict(self.values), iter(ctx.saved_tensors)
        for name in self.saved:
            values[name] = _fill(values[name], tensors)
        sums = self.derive(
            values, zip(self.output_names, grads, strict=True), wanted, self.op.derivatives
        )
        for name in sums.keys() & self.stand_ins.keys() if len(grads) > 1 else ():
            # A term that was left out may have been the one with the full shape.
            full = torch.broadcast_shapes(sums[name].shape, self.stand_ins[name].shape)
            sums[name] = sums[name].expand(full)
        return [sums.get(name) for name in names]

    def jvp(self, tangents: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        op = self.op
        if not op.tangents:
            raise self.missing("forward-mode derivative")
        for name, tangent in zip(self.input_names, tangents, strict=True):
            if tangent is not None and name not in op.covered_by_tangents:
                raise self.missing(f"forward-mode derivative for {name}")
        self.check_covered(self.output_names, op.tangents, "forward-mode derivative of")
        with private.differentiation_modes(*self.modes):
            primals = {name: map_tensors(_primal, value) for name, value in self.values.items()}
            seeds = zip(self.input_names, tangents, strict=True)
            sums = self.derive(primals, seeds, self.output_names, op.tangents)
            return tuple(self.fitted(name, sums[name]) for name in self.output_names)

    def fitted(self, name: str, tangent: Tensor) -> Tensor:
        """A later in-place op on the result changes its tangent, which must then be its own."""
        result = self.values[name]
        if not is_known(equal(tangent.shape, result.shape)):
            try:
                tangent = tangent.expand(result.shape)
            except RuntimeError:
                gave = f"must be {show(result)}, but its formula gave {show(tangent)}"
                raise RuntimeError(f"{self.op.name}: the tangent of {name} {gave}") from None
        return tangent.to(result.dtype, copy=True)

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


def _primal(tensor: Tensor) -> Tensor:
    return forward_ad.unpack_dual(tensor, level=0).primal if _has_tangent(tensor) else tensor


def _fill(hollow: Any, tensors: Any) -> Any:
    if isinstance(hollow, list):
        return [_fill(item, tensors) for item in hollow]
    return None if hollow is None else next(tensors)


class _Node(private.SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, run: _Run, *_inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.run = run
        return run.forward(ctx)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.run.backward(ctx, grads)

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
    def backward(ctx: Any, _grad: Tensor) -> Any:
        raise NotImplementedError(ctx.message)
