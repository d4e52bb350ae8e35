"""`tangents: auto`. A backward formula is linear in its gradient, so autograd can transpose it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..op import Op
from ..private.autograd import without_saved_tensor_hooks
from ..private.transforms import new_forward_level, one_level_down
from ..sizes import is_same
from ..values import Tensors, map_tensors, name_of
from .derivative import Derivative, Step, dims_of
from .formulas import Metadata

Function = Callable[[Tensors], Tensors]


def among(labels: Iterable[str], names: Collection[str]) -> list[str]:
    return [label for label in labels if name_of(label) in names]


def picked(tensors: Mapping[str, Tensor], labels: Iterable[str]) -> Tensors:
    return {label: tensors[label] for label in labels}


def pulled_back(function: Function, point: Tensors, gradients: Tensors) -> Tensors:
    with without_saved_tensor_hooks():  # which torch.func refuses
        back = torch.func.vjp(lambda varied: picked(function(varied), gradients), point)[1]
        found: Tensors = back(gradients, retain_graph=False)[0]
    return found


def pushed_forward(function: Function, point: Tensors, tangents: Tensors) -> Tensors:
    with new_forward_level() as unwrap:
        duals = {
            label: forward_ad.make_dual(point[label].contiguous(), tangent, level=0)
            for label, tangent in tangents.items()
        }
        pairs = {n: forward_ad.unpack_dual(t, level=0) for n, t in function(point | duals).items()}
        return {n: unwrap(torch.zeros_like(p) if t is None else t) for n, (p, t) in pairs.items()}


def fitted(term: Tensor, model: Metadata | Tensor) -> Tensor:
    """What autograd makes of a gradient or a tangent that has another shape or dtype."""
    if not is_same(term.shape, model.shape):
        term = term.expand(torch.broadcast_shapes(term.shape, model.shape))
        term = term.sum_to_size(model.shape)
    if term.dtype == model.dtype:
        return term
    return (term if model.dtype.is_complex else term.real).to(model.dtype)


def droppable(
    call: Derivative, scale: Callable[..., Tensor], gradient: Tensor, by: Tensor
) -> Tensor:
    """`scale(gradient, by)`, of which the formula may drop elements, as where `by` is 0.

    In the transpose a zero arrives at those, and must stay one.
    """
    if not call.is_transposed or not gradient.requires_grad:
        return scale(gradient, by)
    spread = gradient.expand(torch.broadcast_shapes(gradient.shape, by.shape))
    result = scale(spread, by)
    arrived: list[Tensor] = []
    result.register_hook(arrived.append)
    spread.register_hook(lambda scaled: scaled.masked_fill((arrived[-1] == 0) & scaled.isnan(), 0))
    return result


def derived(call: Derivative, step: Step) -> Tensors:
    """Run one step apart from the others. Each sum has the shape and dtype of its tensor."""
    sums = call.derive(step)
    return {label: fitted(sums[label], call.model_of(label)) for label in call.wanted}


def transpose_of(backward: Step, inputs: Collection[str], results: Collection[str]) -> Step:
    """The step that gives what the tangents of `inputs` add to those of `results`."""

    def step(call: Derivative) -> None:
        varied, wanted = among(call.incoming, inputs), among(call.wanted, results)

        def of_gradients(gradients: Tensors) -> Tensors:
            apart = replace(call, incoming=gradients, wanted=varied, is_transposed=True)
            return derived(apart, backward)

        if varied and wanted:
            zeros = {label: call.model_of(label).zeros() for label in wanted}
            found = pulled_back(of_gradients, zeros, picked(call.incoming, varied))
            for label, tangent in found.items():
                call.add(label, tangent)

    return step


def elementwise(backward: Step, inputs: Collection[str], results: Collection[str]) -> Step:
    """`transpose_of` for a formula that scales each element, which is its own transpose."""
    transposed = transpose_of(backward, inputs, results)

    def step(call: Derivative) -> None:
        models = {label: call.model_of(label) for label in among(call.wanted, results)}
        pairs = list(product(among(call.incoming, inputs), models))
        if any(call.incoming[a].is_complex() != models[b].dtype.is_complex for a, b in pairs):
            return transposed(call)  # the formula may drop an imaginary part
        for source, result in pairs:
            dtype = torch.promote_types(call.incoming[source].dtype, models[result].dtype)
            tangent = {result: call.incoming[source].to(dtype).conj()}
            apart = replace(call, incoming=tangent, wanted=[source])
            apart.run(backward)
            if source in apart.sums:
                call.add(result, fitted(apart.sums[source].conj(), models[result]))

    return step


def below_transform(call: Derivative, step: Step) -> None:
    """Tangents are computed inside a kernel of func.jvp, where no other transform can start."""
    with one_level_down(call.op.name) as (unwrap, wrap):
        values = {name: map_tensors(unwrap, value) for name, value in call.values.items()}
        incoming = {label: unwrap(tangent) for label, tangent in call.incoming.items()}
        step(below := replace(call, values=values, incoming=incoming))
    for label, tangent in below.sums.items():
        call.add(label, wrap(tangent))


def adjoint(
    callee: Op,
    backward: Step,
    name: str,
    tangent: Tensor,
    /,
    *args: object,
    **kwargs: object,
) -> Tensor:
    """The transpose of one call that is linear in `name`: its own formula, with no kernel run."""
    values = callee.gather(args, kwargs)
    (result,) = filter(None, callee.layouts_for(values))
    shape = cast(Sequence[int], result.shape)  # no length of it is dynamic
    if tangent.dtype != result.dtype or not is_same(tangent.shape, shape):
        tangent = tangent.to(result.dtype).expand(shape)
    incoming = {callee.returns[0].name: tangent}
    call = Derivative(callee, values, incoming, [name], dims_of(callee, values))
    return derived(call, backward)[name]
