"""A function whose derivatives are those of another, at each order at which it lacks its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from ..errors import is_missing_derivative
from ..private.autograd import Context, gradients_wanted
from ..private.tangents import may_have_tangents, primal, set_differentiation_modes
from ..private.transforms import LegacyVmapLevel
from ..values import Tensors
from .formulas import can_differentiate
from .transposes import Function, picked, pulled_back, pushed_forward

T = TypeVar("T")


def either(own: Function, other: Function, point: Tensors, results: list[str]) -> Tensors:
    """`own(point)`, unless it lacks a derivative that it takes. Both must give `results`."""
    try:
        if not torch.is_grad_enabled() and not may_have_tangents():
            return own(point)
        pair = _Pair(own, other, list(point), results)
        return dict(zip(results, _applied(pair, list(point.values())), strict=True))
    except NotImplementedError as error:
        if not is_missing_derivative(error):
            raise
    return other(point)


@dataclass(frozen=True)
class _Pair:
    own: Function
    other: Function
    inputs: list[str]
    results: list[str]

    def named(self, tensors: Iterable[T]) -> dict[str, T]:
        return dict(zip(self.inputs, tensors, strict=True))

    def batched(self, dims: Iterable[int | None]) -> "_Pair":
        batch = partial(torch.vmap, in_dims=(self.named(dims),))
        return _Pair(batch(self.own), batch(self.other), self.inputs, self.results)

    def derived(
        self, how: Callable[..., Tensors], point: Tensors, incoming: Tensors, results: list[str]
    ) -> Tensors:
        """`how(function, point, incoming)` for one of the two. The result is such a pair too."""
        labels = {label: f"{len(point)}:{label}" for label in incoming}  # which no other has

        def of(function: Function, both: Tensors) -> Tensors:
            return how(function, picked(both, point), {n: both[new] for n, new in labels.items()})

        both = point | {labels[label]: tensor for label, tensor in incoming.items()}
        return either(partial(of, self.own), partial(of, self.other), both, results)


def _applied(pair: _Pair, tensors: list[Tensor]) -> Sequence[Tensor]:
    legacy = LegacyVmapLevel(tensors)  # whose tensors would lose the node
    if not legacy.level:
        results: Sequence[Tensor] = _Node.apply(pair, *tensors)
        return results
    plain, dims = zip(*map(legacy.unwrap, tensors), strict=True)
    return [legacy.wrap(result, 0) for result in _applied(pair.batched(dims), list(plain))]


def _gradients(varied: list[str], function: Function, point: Tensors, incoming: Tensors) -> Tensors:
    return pulled_back(lambda some: function(point | some), picked(point, varied), incoming)


class _Context(Context, Protocol):
    pair: _Pair


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(pair: _Pair, *tensors: Tensor) -> tuple[Tensor, ...]:
        # Copies, since a formula may give an input or a view, which would need tangents to match.
        return tuple(
            t.clone() for t in picked(pair.own(pair.named(tensors)), pair.results).values()
        )

    @staticmethod
    def setup_context(ctx: _Context, inputs: tuple[_Pair, *tuple[Tensor, ...]], _: object) -> None:
        ctx.pair, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        pair, found = ctx.pair, {}
        incoming = {n: g for n, g in zip(pair.results, grads, strict=True) if g is not None}
        flags = pair.named(gradients_wanted(ctx)[1:])
        varied = [label for label, is_wanted in flags.items() if is_wanted]
        if incoming and varied:
            point = pair.named(ctx.saved_tensors)
            found = pair.derived(partial(_gradients, varied), point, incoming, varied)
        return None, *map(found.get, pair.inputs)

    @staticmethod
    def jvp(ctx: _Context, _pair: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        pair = ctx.pair
        given = pair.named(tangents).items()
        incoming = {label: t for label, t in given if t is not None and can_differentiate(t)}
        with set_differentiation_modes(torch.is_grad_enabled(), True):
            point = pair.named(map(primal, ctx.saved_tensors))
            found = pair.derived(pushed_forward, point, incoming, pair.results)
        return tuple(map(found.get, pair.results))

    @staticmethod
    def vmap(
        _info: object, dims: Sequence[int | None], pair: _Pair, *tensors: Tensor
    ) -> tuple[Sequence[Tensor], int]:
        return _applied(pair.batched(dims[1:]), list(tensors)), 0
