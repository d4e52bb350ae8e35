"""Autograd for an op that writes to its arguments.

The node is that of an op which returns the new values, and autograd is told that they are the
arguments themselves. It allows that of a view only where the node has no other output. Otherwise
the node gives an alias, whose history the view then adopts. Neither copies any data.
"""

from collections.abc import Callable, Collection, Mapping

import torch
from torch import Tensor

from ..autograd.derivative import check_has_tangents
from ..autograd.formulas import can_differentiate
from ..autograd.nesting import Nesting
from ..autograd.node import needs_grad
from ..errors import failure
from ..op import Kernel, Op, Values
from ..private.autograd import (
    apply_node,
    cannot_take_history,
    fresh_view,
    has_transform,
    is_view,
    set_versions,
    version_of,
)
from ..private.dispatch import AFTER_AUTOGRAD, Keys, below_autograd, below_autograd_with_versions
from ..private.memory import place_of
from ..private.tangents import (
    differentiation_modes,
    has_tangent,
    may_have_tangents,
)
from ..values import Tensors, by_label, name_of, replaced
from .lazy_bits import through_copies
from .old_values import keeper, old_values, read_by_formulas
from .writing_node import WrittenValues, adopting_node, writing_node


def new_values(op: Op, values: Mapping[str, object]) -> Values:
    """`values` has arguments and returns. Where an argument is None, its return may not be."""
    returned = {result.source: values[result.name] for result in op.returns if result.is_mutated}
    return {
        new.name: returned.get(new.source) if values[new.source] is None else values[new.source]
        for new in op.derivatives.new_values
    }


def mutating_autograd_kernel(op: Op) -> Kernel:
    involved = list(dict.fromkeys([*op.derivatives.inputs, *op.mutated]))

    def kernel(keys: Keys, /, *args: object, **kwargs: object) -> object:
        def write() -> object:
            with below_autograd_with_versions():
                returned = op.redispatch(keys & AFTER_AUTOGRAD, *args, **kwargs)
            return op.with_mutated(op.unpack(returned), values)  # a transform wraps them anew

        values = op.gather(args, kwargs)
        tensors = by_label(values, involved)
        duals = [n for n, t in tensors.items() if has_tangent(t)] if may_have_tangents() else []
        if duals or needs_grad(*tensors.values()):
            return _write_with_history(op, values, duals, write)
        return write()

    return kernel


def _write_with_history(
    op: Op, given: Values, duals: list[str], write: Callable[[], object]
) -> object:
    inputs = by_label(given, op.derivatives.inputs)
    sources = {n: t for n, t in inputs.items() if t.requires_grad and torch.is_grad_enabled()}
    incoming = [label for label in duals if label in inputs]
    has_node = bool(op.derivatives.outputs and (sources or incoming))
    outputs: Tensors = {}  # by the label of the new value
    cut = []  # whose new value is a constant
    for new in op.derivatives.new_values:
        for label, tensor in by_label(given, [new.source]).items():
            if has_node and new.name in op.derivatives.outputs and can_differentiate(tensor):
                outputs[new.name + label.removeprefix(new.source)] = tensor
            elif label in duals or needs_grad(tensor):
                cut.append(tensor)
    changed = (*outputs.values(), *cut)
    _check_can_write(changed, [*sources.values()])
    _check_retains_as_first_output(op, changed)
    _check_apart(op, given, [*outputs.values()])
    read = read_by_formulas(op, sources, bool(incoming)) if has_node else set()
    if incoming and outputs:
        check_has_tangents(op, outputs, incoming)  # raises while nothing is written
    old = old_values(op, given, read, by_label(given, op.mutated).values())

    versions = tuple([version_of(tensor) for tensor in changed])
    returned = write()
    set_versions(changed, versions)  # the nodes count each write again

    values = dict(zip(op.parameters, [*given.values(), *op.unpack(returned)], strict=False))
    values.update(new_values(op, values), **old)
    aliases = _record(op, given, values, outputs, cut, read) if has_node else {}
    adoptions: list[tuple[Tensor, Tensor | None]] = [(outputs[n], a) for n, a in aliases.items()]
    for tensor, alias in adoptions + [(tensor, None) for tensor in cut]:
        if has_node:
            set_versions((tensor,), (version_of(tensor) - 1,))
        apply_node(adopting_node(op), differentiation_modes(), tensor, alias)
    return returned


def _check_can_write(tensors: Collection[Tensor], sources: list[Tensor]) -> None:
    for tensor in tensors:
        source = tensor if needs_grad(tensor) else next(iter(sources), None)
        if source is not None and cannot_take_history(tensor):
            tensor.copy_(source)  # raises, in torch's words


def _check_retains_as_first_output(op: Op, tensors: Collection[Tensor]) -> None:
    """At a write, torch looks for the old `retain_grad` hook under the new output's number."""
    if any(tensor.retains_grad and tensor.output_nr for tensor in tensors):
        what = "a tensor that retains its gradient and is not the first output of its node"
        raise failure(op, f"can't write to {what}. Clone it first")


def _check_apart(op: Op, values: Values, outputs: list[Tensor]) -> None:
    """What a reference makes of one tensor in two roles hangs on the order of its steps."""
    read_only = [p.name for p in op.arguments if op.reference and not p.is_mutated]
    others = by_label(values, read_only).values()
    if len(outputs) > 1 or (outputs and others):
        places = list(filter(None, map(place_of, outputs)))
        if len({*places}) < len(places) or {*places} & {*map(place_of, others)}:
            twice = "a tensor that is written can't have a derivative if it is passed twice"
            raise failure(op, f"{twice}. Clone it for one of the two")


def _record(
    op: Op, given: Values, values: Values, outputs: Tensors, cut: list[Tensor], read: set[str]
) -> Tensors:
    """Make the node. The result has an alias for each of `outputs` that must still adopt one."""
    adopters = _adopters(op, given, values, outputs, read)
    aliases = {label: _alias(outputs[label], name_of(label) in read) for label in adopters}
    dirty = {label: tensor for label, tensor in outputs.items() if label not in aliases}
    later = [*(outputs[label] for label in aliases), *cut]
    if later:
        adopting, written = set(map(id, later)), by_label(given, op.mutated).items()
        given = replaced(given, {n: _without_hooks(t) for n, t in written if id(t) in adopting})
        values = replaced(values, aliases)
    inputs = (given[name] for name in op.derivatives.inputs)
    writing_node(op).record(WrittenValues(values.values(), dirty, later), *inputs)
    return aliases


def _adopters(op: Op, given: Values, values: Values, outputs: Tensors, read: set[str]) -> list[str]:
    """The labels of those outputs that the node can't stand for itself."""
    views = [label for label, tensor in outputs.items() if is_view(tensor)]
    retaining = [label for label, tensor in outputs.items() if tensor.retains_grad]
    if not views and not retaining:
        return []
    names = op.derivatives.outputs
    every = Nesting([values[name] for name in names]).labels(names)
    if views and len(every) == 1:
        inputs = list(by_label(given, op.derivatives.inputs).values())
        # The engine doesn't know a node that stands inside a view's, so it can't be asked about it.
        must_ask = op.derivatives.lacking and sum(tensor.requires_grad for tensor in inputs) > 1
        would_own_itself = name_of(views[0]) in read
        if inputs[0] is outputs[views[0]] and not must_ask and not would_own_itself:
            views = []
    return list(dict.fromkeys([*views, *(label for label in retaining if label != every[0])]))


def _without_hooks(tensor: Tensor) -> Tensor:
    """As after `mul_`, the gradient of a view's old value goes straight to its base."""
    return fresh_view(tensor) if is_view(tensor) and tensor.requires_grad else tensor


def _alias(tensor: Tensor, is_read: bool) -> Tensor:
    """An alias has no history at this level. A formula needs that of outer ones, too."""
    if not (is_read and has_transform()):
        return tensor.detach()
    with below_autograd():  # `detach` would cut that
        return tensor.clone()


def call_on_copies(op: Op, values: Values) -> object:
    """In vmap's loop the samples share a version, so each write would spoil what was saved."""
    if not torch.is_grad_enabled():
        return op.call(values)
    return through_copies(op, values, keeper(op, by_label(values, op.mutated).values()))
