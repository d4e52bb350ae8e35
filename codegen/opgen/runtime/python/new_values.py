"""Autograd for an op that writes to its arguments.

The node is that of an op which returns the new values, and autograd is told that they are the
arguments themselves. It allows that of a view only where the node has no other output. Otherwise
the node gives an alias, whose history the view then adopts. Neither copies any data.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import autograd, private, private_extras
from .derivative import can_differentiate, tangent_needs
from .description import Op
from .lazy_bits import through_copies
from .lists import replaced
from .old_values import keeper, old_values, read_by_formulas
from .values import by_label, name_of

Kernel = Callable[..., Any]
Tensors = dict[str, Tensor]


def new_values(op: Op, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` has arguments and returns. Where an argument is None, its return may not be."""
    returned = {result.source: values[result.name] for result in op.returns if result.is_mutated}
    given = {new.name: (values[new.source], returned.get(new.source)) for new in op.new_values}
    return {
        name: made if argument is None else argument for name, (argument, made) in given.items()
    }


def mutating_autograd_kernel(op: Op) -> Kernel:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        def write() -> Any:
            returned = private.below_autograd(op.overload, keys, args, kwargs, counts_writes=True)
            return op.with_mutated(op.unpack(returned), values)  # a transform wraps them anew

        values = op.gather(args, kwargs)
        inputs, written = by_label(values, op.inputs), by_label(values, op.mutated)
        tensors = inputs | written
        duals = [label for label, tensor in tensors.items() if private.has_tangent(tensor)]
        if duals or autograd.needs_grad([*tensors.values()]):
            return _write_with_history(op, values, inputs, written, duals, write)
        return write()

    return kernel


def _write_with_history(
    op: Op, values: dict[str, Any], inputs: Tensors, written: Tensors, duals: list[str], write: Any
) -> Any:
    sources = {n: t for n, t in inputs.items() if t.requires_grad and torch.is_grad_enabled()}
    incoming = [label for label in duals if label in inputs]
    has_node = bool(op.outputs and (sources or incoming))
    outputs: Tensors = {}  # by the label of the new value
    cut = []  # whose new value is a constant
    for new in op.new_values:
        for label, tensor in by_label(values, [new.source]).items():
            if has_node and new.name in op.outputs and can_differentiate(tensor):
                outputs[new.name + label.removeprefix(new.source)] = tensor
            elif label in duals or autograd.needs_grad([tensor]):
                cut.append(tensor)
    changed = (*outputs.values(), *cut)
    _check_can_write(changed, [*sources.values()])
    _check_retains_as_first_output(op, changed)
    _check_apart(op, values, [*outputs.values()])
    read = read_by_formulas(op, tuple(sources), bool(incoming)) if has_node else ()
    if incoming and outputs:
        tangent_needs(op, list(outputs), incoming)  # raises while nothing is written
    old = old_values(op, values, read, written.values())

    versions = tuple([private.version_of(tensor) for tensor in changed])
    returned = write()
    private.set_versions(changed, versions)  # the nodes count each write again

    values.update(zip((result.name for result in op.returns), op.unpack(returned), strict=True))
    values.update(new_values(op, values), **old)
    aliases = _record(op, values, inputs, outputs, cut, read) if has_node else {}
    for tensor, alias in (
        *((outputs[n], a) for n, a in aliases.items()),
        *((t, None) for t in cut),
    ):
        if has_node:
            private.set_versions((tensor,), (private.version_of(tensor) - 1,))
        private.apply_node(_adopting_node(op), private.differentiation_modes(), tensor, alias)
    return returned


def _check_can_write(tensors: Collection[Tensor], sources: list[Tensor]) -> None:
    for tensor in tensors:
        source = tensor if autograd.needs_grad([tensor]) else next(iter(sources), None)
        if source is not None and private_extras.cannot_take_history(tensor):
            tensor.copy_(source)  # raises, in torch's words


def _check_retains_as_first_output(op: Op, tensors: Collection[Tensor]) -> None:
    """At a write, torch looks for the old `retain_grad` hook under the new output's number."""
    if any(tensor.retains_grad and tensor.output_nr for tensor in tensors):
        what = "a tensor that retains its gradient and is not the first output of its node"
        raise RuntimeError(f"{op.name}: can't write to {what}. Clone it first")


def _check_apart(op: Op, values: dict[str, Any], outputs: list[Tensor]) -> None:
    """What a reference makes of one tensor in two roles hangs on the order of its steps."""
    read_only = [p.name for p in op.arguments if op.reference and not p.is_mutated]
    others = by_label(values, read_only).values()
    if len(outputs) > 1 or (outputs and others):
        places = list(filter(None, map(private_extras.place_of, outputs)))
        if len({*places}) < len(places) or {*places} & {*map(private_extras.place_of, others)}:
            twice = "a tensor that is written can't have a derivative if it is passed twice"
            raise RuntimeError(f"{op.name}: {twice}. Clone it for one of the two")


def recorder_and_adopters(
    op: Op, values: dict[str, Any], inputs: Tensors, outputs: Tensors, read: Collection[str]
) -> tuple[autograd.Recorder, list[str]]:
    """The adopters are those of `outputs` that the node can't stand for itself."""
    views = [label for label, tensor in outputs.items() if private_extras.is_view(tensor)]
    # The engine doesn't know a node that stands inside a view's, so it can't be asked about it.
    recorder = autograd.recorder_for(op, [*values.values()], may_ask_engine=not views)
    if views and len(recorder.outputs) == 1 and not recorder.asks_engine:
        is_first = next(iter(inputs.values())) is outputs[views[0]]
        views = (
            [] if is_first and name_of(views[0]) not in read else views
        )  # or it would own itself
    retaining = (n for n, t in outputs.items() if t.retains_grad and n != recorder.outputs[0])
    return recorder, list(dict.fromkeys([*views, *retaining]))


def _record(
    op: Op,
    values: dict[str, Any],
    inputs: Tensors,
    outputs: Tensors,
    cut: list[Tensor],
    read: Collection[str],
) -> Tensors:
    """Make the node. The result has an alias for each of `outputs` that must still adopt one."""
    recorder, adopters = recorder_and_adopters(op, values, inputs, outputs, read)
    aliases = {label: _alias(outputs[label], name_of(label) in read) for label in adopters}
    values = replaced(values, aliases) if aliases else values
    dirty = {label: tensor for label, tensor in outputs.items() if label not in aliases}
    later = [*(outputs[label] for label in aliases), *cut]
    adopting = set(map(id, later))
    written = (n for n, t in inputs.items() if name_of(n) in op.mutated and id(t) in adopting)
    inputs = inputs | {label: _without_hooks(inputs[label]) for label in written}
    writes, modes = (list(dirty), list(dirty.values()), later), private.differentiation_modes()
    recorder.record([*values.values()], modes, writing_node(op), *inputs.values(), writes)
    return aliases


def _without_hooks(tensor: Tensor) -> Tensor:
    """As after `mul_`, the gradient of a view's old value goes straight to its base."""
    is_view = private_extras.is_view(tensor) and tensor.requires_grad
    return private_extras.fresh_view(tensor) if is_view else tensor


def _alias(tensor: Tensor, is_read: bool) -> Tensor:
    """It has no history at this level. A formula needs that of outer ones, which `detach` cuts."""
    if not (is_read and private.has_transform()):
        return tensor.detach()
    with private.without_autograd():
        return tensor.clone()


@cache
def writing_node(op: Op) -> Any:
    """Its last input has the labels of the tensors that it stands for, those, and the others."""

    def forward(ctx: Any, call: Any, *inputs: Any) -> Any:
        ctx.dirty, dirty, later = inputs[-1]
        if dirty:
            ctx.mark_dirty(*dirty)
        if later:  # now, or what the node saves would seem to be overwritten when they adopt
            torch.autograd.graph.increment_version(later)
        return autograd.forward(ctx, call)

    def jvp(ctx: Any, _call: None, *inputs: Tensor | None) -> Any:
        (recorder, _, modes), tangents = ctx.call, inputs[:-1]
        given = dict(zip(recorder.inputs, tangents, strict=True))
        sources = {new.name: new.source for new in op.new_values}
        with private.set_differentiation_modes(*modes):
            # Under grad mode a formula may save a tangent, which is about to be overwritten.
            copies = (t.clone() if modes[0] and t is not None else t for t in tangents)
            found = dict(zip(recorder.outputs, autograd.jvp(ctx, None, *copies), strict=True))
            for label in ctx.dirty:
                name = name_of(label)
                old = given.get(sources[name] + label.removeprefix(name))
                found[label] = _overwritten(old, found[label])
        return tuple(found.values())

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        try:
            return *autograd.backward(ctx, *grads), None
        except StopIteration as error:  # the tensor took its history, and then a save failed
            raise RuntimeError(f"{op.name}: can't differentiate a call that raised") from error

    return private.node_class(op.name, forward, backward, jvp)


def _overwritten(old: Tensor | None, new: Tensor | None) -> Tensor | None:
    """A tangent changes in place with its tensor, since views share it too."""
    if old is None:
        return new
    torch.autograd.graph.increment_version(old)  # which a batched one would not do itself
    return old.zero_() if new is None else old.copy_(new)


@cache
def _adopting_node(op: Op) -> Any:
    """Gives a tensor the history of an alias of it. With none, its value becomes a constant."""

    def forward(ctx: Any, modes: Any, written: Tensor, _alias: Tensor | None) -> Tensor:
        ctx.modes = modes
        ctx.mark_dirty(written)
        ctx.set_materialize_grads(False)
        return written

    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        # For a view, None would also drop the gradient of the rest of its base.
        return (
            None,
            grad.new_zeros(()).expand(grad.shape),
            grad if ctx.needs_input_grad[2] else None,
        )

    def jvp(ctx: Any, _modes: None, old: Tensor | None, new: Tensor | None) -> Any:
        with private.set_differentiation_modes(*ctx.modes):
            return _overwritten(old, new)

    return private.node_class(op.name, forward, backward, jvp)


def call_on_copies(op: Op, values: dict[str, Any]) -> Any:
    """For vmap's loop. The samples share a version, so each write would spoil what was saved."""
    if not torch.is_grad_enabled():
        return op.call(values)
    return through_copies(op, values, keeper(op, by_label(values, op.mutated).values()))
