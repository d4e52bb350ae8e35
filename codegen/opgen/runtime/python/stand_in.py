"""A function whose derivatives are those of another, at each order at which it lacks its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import private
from .derivative import can_differentiate
from .transposes import Function, Tensors, picked, pulled_back, pushed_forward


def either(own: Function, other: Function, point: Tensors, results: list[str]) -> Tensors:
    """`own(point)`, unless it lacks a derivative that it takes. Both must give `results`."""
    try:
        if not torch.is_grad_enabled() and not private.is_call_watched():
            return own(point)
        pair = _Pair(own, other, list(point), results)
        return dict(zip(results, _applied(pair, list(point.values())), strict=True))
    except NotImplementedError as error:
        if not getattr(error, "is_missing_derivative", False):
            raise
    return other(point)


@dataclass(frozen=True)
class _Pair:
    own: Function
    other: Function
    inputs: list[str]
    results: list[str]

    def named(self, tensors: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.inputs, tensors, strict=True))

    def batched(self, dims: Iterable[int | None]) -> "_Pair":
        batch = partial(torch.vmap, in_dims=(self.named(dims),))
        return _Pair(batch(self.own), batch(self.other), self.inputs, self.results)

    def derived(
        self, how: Callable[..., Tensors], point: Tensors, incoming: Tensors, results: list[str]
    ) -> Tensors:
        """`how(function, point, incoming)` for one of the two. It is itself such a pair."""
        labels = {label: f"{len(point)}:{label}" for label in incoming}  # which no other has

        def of(function: Function, both: Tensors) -> Tensors:
            return how(function, picked(both, point), {n: both[new] for n, new in labels.items()})

        both = point | {labels[label]: tensor for label, tensor in incoming.items()}
        return either(partial(of, self.own), partial(of, self.other), both, results)


def _applied(pair: _Pair, tensors: list[Tensor]) -> Any:
    legacy = private.LegacyVmapLevel(tensors)  # whose tensors would lose the node
    if not legacy.level:
        return _Node.apply(pair, *tensors)
    plain, dims = zip(*map(legacy.unwrap, tensors), strict=True)
    return [legacy.wrap(result, 0) for result in _applied(pair.batched(dims), list(plain))]


def _gradients(varied: list[str], function: Function, point: Tensors, incoming: Tensors) -> Tensors:
    return pulled_back(lambda some: function(point | some), picked(point, varied), incoming)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(pair: _Pair, *tensors: Tensor) -> tuple[Tensor, ...]:
        # Copies, since a formula may give an input or a view, which would need tangents to match.
        return tuple(
            t.clone() for t in picked(pair.own(pair.named(tensors)), pair.results).values()
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, _output: Any) -> None:
        ctx.pair, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        pair, found = ctx.pair, {}
        incoming = {n: g for n, g in zip(pair.results, grads, strict=True) if g is not None}
        flags = pair.named(private.gradients_wanted(ctx)[1:])
        varied = [label for label, is_wanted in flags.items() if is_wanted]
        if incoming and varied:
            point = pair.named(ctx.saved_tensors)
            found = pair.derived(partial(_gradients, varied), point, incoming, varied)
        return None, *map(found.get, pair.inputs)

    @staticmethod
    def jvp(ctx: Any, _pair: None, *tangents: Tensor | None) -> Any:
        pair = ctx.pair
        given = pair.named(tangents).items()
        incoming = {label: t for label, t in given if t is not None and can_differentiate(t)}
        with private.set_differentiation_modes(torch.is_grad_enabled(), True):
            point = pair.named(map(private.primal, ctx.saved_tensors))
            found = pair.derived(pushed_forward, point, incoming, pair.results)
        return tuple(map(found.get, pair.results))

    @staticmethod
    def vmap(_info: Any, dims: Any, pair: _Pair, *tensors: Tensor) -> Any:
        return _applied(pair.batched(dims[1:]), list(tensors)), 0
