"""`tangents: auto`. A backward formula is linear in its gradient, so autograd can transpose it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import private_extras
from .derivative import Derivative, Metadata, Needs
from .description import Op, Step
from .memo import remember
from .plans import Filled, Like
from .results import checked_call
from .values import LISTS, equal, is_known, map_tensors, name_of

Tensors = dict[str, Tensor]  # by label
Function = Callable[[Tensors], Tensors]
_planned: dict[Any, Any] = {}  # what `_plan` gave, by op and arguments


def among(labels: Iterable[str], names: Collection[str]) -> list[str]:
    return [label for label in labels if name_of(label) in names]


def picked(tensors: Mapping[str, Tensor], labels: Iterable[str]) -> Tensors:
    return {label: tensors[label] for label in labels}


def pulled_back(function: Function, point: Tensors, gradients: Tensors) -> Tensors:
    with private_extras.without_saved_tensor_hooks():  # which torch.func refuses
        back = torch.func.vjp(lambda varied: picked(function(varied), gradients), point)[1]
        found: Tensors = back(gradients, retain_graph=False)[0]
    return found


def pushed_forward(function: Function, point: Tensors, tangents: Tensors) -> Tensors:
    with private_extras.new_forward_level() as unwrap:
        duals = {
            label: forward_ad.make_dual(point[label].contiguous(), tangent, level=0)
            for label, tangent in tangents.items()
        }
        pairs = {n: forward_ad.unpack_dual(t, level=0) for n, t in function(point | duals).items()}
        return {n: unwrap(torch.zeros_like(p) if t is None else t) for n, (p, t) in pairs.items()}


def fitted(term: Tensor, model: Metadata | Tensor) -> Tensor:
    """What autograd makes of a gradient or a tangent that has another shape or dtype."""
    if not is_known(equal(term.shape, model.shape)):
        term = term.expand(torch.broadcast_shapes(term.shape, model.shape))
        term = term.sum_to_size(model.shape)
    if term.dtype == model.dtype:
        return term
    return (term if model.dtype.is_complex else term.real).to(model.dtype)


class _Transposed(Derivative):
    """A run of a formula that serves only to be differentiated by its gradient."""


def droppable(
    call: Derivative, scale: Callable[..., Tensor], gradient: Tensor, by: Tensor
) -> Tensor:
    """`scale(gradient, by)`, of which the formula may drop elements, as where `by` is 0.

    In the transpose a zero arrives at those, and must stay one.
    """
    if not isinstance(call, _Transposed) or not gradient.requires_grad:
        return scale(gradient, by)
    spread = gradient.expand(torch.broadcast_shapes(gradient.shape, by.shape))
    result = scale(spread, by)
    arrived: list[Tensor] = []
    result.register_hook(arrived.append)
    spread.register_hook(lambda scaled: scaled.masked_fill((arrived[-1] == 0) & scaled.isnan(), 0))
    return result


def derived(
    call: Derivative,
    step: Step,
    values: dict[str, Any],
    incoming: Tensors,
    wanted: list[str],
    kind: type[Derivative] = Derivative,
) -> Tensors:
    """Run one step of a call apart from the others, as a function of its tensors."""
    apart = kind(call.op, values, call.bound, call.shapes, incoming, dict.fromkeys(wanted))
    sums = apart.derive([step])
    return {label: fitted(sums[label], call.metadata(label)) for label in wanted}


def transpose_of(backward: Step, inputs: Collection[str], results: Collection[str]) -> Step:
    """The step that gives what the tangents of `inputs` add to those of `results`."""

    def step(call: Derivative) -> None:
        varied, wanted = among(call.given, inputs), among(call.wanted, results)
        if varied and wanted:
            found = pulled_back(
                lambda gradients: derived(
                    call, backward, call.values, gradients, varied, _Transposed
                ),
                {label: call.metadata(label).zeros() for label in wanted},
                picked(call.given, varied),
            )
            for label, tangent in found.items():
                call.add(label, tangent)

    return step


def elementwise(backward: Step, inputs: Collection[str], results: Collection[str]) -> Step:
    """`transpose_of` for a formula that scales each element, which is its own transpose."""
    transposed = transpose_of(backward, inputs, results)

    def step(call: Derivative) -> None:
        pairs = list(product(among(call.given, inputs), among(call.wanted, results)))
        if any(call.given[a].is_complex() != call[b].is_complex() for a, b in pairs):
            return transposed(call)  # the formula may drop an imaginary part
        for source, result in pairs:
            dtype = torch.promote_types(call.given[source].dtype, call[result].dtype)
            tangent = {result: call.given[source].to(dtype).conj()}
            apart = Derivative(call.op, call.values, call.bound, call.shapes, tangent, [source])
            apart.run([backward])
            if source in apart.sums:
                call.add(result, fitted(apart.sums[source].conj(), call.metadata(result)))

    return step


def below_transform(tangents: Step) -> Step:
    """Tangents are computed inside a kernel of func.jvp, where no other transform can start."""

    def step(call: Derivative) -> None:
        with private_extras.one_level_down(call.op.name) as (unwrap, wrap):
            values = {name: map_tensors(unwrap, value) for name, value in call.values.items()}
            incoming = {label: unwrap(tangent) for label, tangent in call.given.items()}
            below = Derivative(call.op, values, call.bound, call.shapes, incoming, call.wanted)
            tangents(below)
        for label, tangent in below.sums.items():
            call.add(label, wrap(tangent))

    return step


def adjoint(callee: Op, name: str, tangent: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """The transpose of one call that is linear in `name`: its own formula, with no kernel run."""
    values, needs = callee.gather(args, kwargs), _needs(callee, name)
    try:
        planned = _planned.get(key := (callee, *map(_described, values.values())))
    except TypeError:  # a size is symbolic
        planned = _plan(callee, values)
    if planned is None:
        remember(_planned, key, planned := _plan(callee, values))
    bound, dtype, shape = planned
    if tangent.dtype != dtype or not is_known(equal(tangent.shape, shape)):
        tangent = tangent.to(dtype).expand(shape)
    incoming = {callee.returns[0].name: tangent}
    sums = Derivative(callee, values, bound, {}, incoming, needs.wanted).derive(needs.steps)
    return fitted(sums[name], values[name])


@cache
def _needs(op: Op, name: str) -> Needs:
    return Needs([name], op.derivatives)


def _described(value: Any) -> Any:
    if isinstance(value, LISTS):
        return tuple(map(_described, value))
    return (value.shape, value.dtype) if isinstance(value, Tensor) else value


def _plan(op: Op, values: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The dims of a call, and the dtype and shape of its result."""
    call = checked_call(op, dict(values))
    plan = call.plans[op.returns[0].name]
    assert plan is not None
    plan = plan.empty if isinstance(plan, Filled) else plan
    if not isinstance(plan, Like):
        return call.bound, plan.dtype, plan.shape
    return call.bound, plan.new_dtype or call[plan.source].dtype, call[plan.source].shape
