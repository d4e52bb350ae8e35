"""How a wrapper calls a mutating op whose arguments require grad.

As shortcut.py does, it saves the trips from the dispatcher into Python. It takes only the plain
case of new_values.py: dense tensors that lie apart, and one node that stands for all the writes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import private, private_extras
from .autograd import Recorder, picker
from .derivative import can_differentiate
from .description import Op
from .memo import UNKNOWN, remember
from .new_values import recorder_and_adopters, writing_node
from .old_values import read_by_formulas
from .shortcut import keys_for, with_new_lists
from .values import by_label

Kernel = Callable[..., Any]


class _Route(NamedTuple):
    kernel: Kernel
    recorder: Recorder
    copied: list[int]  # the positions of the old values that formulas read
    dirty: list[str]  # the names of the new values that the node gives
    pick_dirty: Kernel
    pick_others: Kernel  # that are written, and take no history


def with_write_shortcut(op: Op, dispatch: Kernel, kernels: Mapping[str, Any]) -> Kernel:
    lists = [(index, p.length) for index, p in enumerate(op.arguments) if p.is_list]
    pick_written = picker(op, op.mutated)
    pick_tensors = picker(op, [p.name for p in op.arguments if p.base == "Tensor"])
    signature, node = op.signature, writing_node(op)
    routes: dict[Any, Any] = {}  # a _Route, or None for the dispatcher

    def call(*args: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and private_extras.any_requires_grad(*args)
        if not is_recorded or private.is_call_watched() or private.is_autograd_excluded():
            return dispatch(*args)
        if lists:
            args = with_new_lists(args, lists)
        written = pick_written(args)
        try:
            state = private.is_any_autocast_enabled(), len(private.python_impls)
            route = routes.get(key := (state, signature(*args), *map(_kind, written)), False)
        except (*UNKNOWN, AttributeError):
            return dispatch(*args)
        if route is False:
            remember(routes, key, route := _route(op, dispatch, kernels, args, state))
        if not route or not _lie_apart(pick_tensors(args)):
            return dispatch(*args)
        kernel, recorder, copied, dirty, pick_dirty, pick_others = route
        values = [*args]
        for index in copied:
            values[index] = args[index].clone()
        try:
            with private.without_autograd():
                returned = kernel(with_new_lists(args, lists) if lists else args)
        except BaseException:  # it may have written some
            torch.autograd.graph.increment_version(written)
            raise
        values += [*op.unpack(returned), *written] if op.returns else written
        writes = dirty, pick_dirty(args), pick_others(args)
        recorder.record(values, None, node, *recorder.pick_inputs(args), writes)
        return returned

    return call


def _kind(tensor: Tensor) -> Any:
    refuses = tensor.is_inference() or private_extras.cannot_take_history(tensor)
    return tensor.dtype, private_extras.is_view(tensor), refuses or tensor.retains_grad


def _lie_apart(tensors: Sequence[Tensor | None]) -> bool:
    extents: list[tuple[int, int]] = []
    for tensor in tensors:
        if tensor is not None:
            end = (start := tensor.data_ptr()) + tensor.nbytes
            for other_start, other_end in extents:
                if start < other_end and other_start < end:
                    return False
            if not tensor.is_contiguous():
                return False
            extents.append((start, end))
    return True


def _route(
    op: Op, dispatch: Kernel, kernels: Mapping[str, Any], args: Any, state: Any
) -> _Route | None:
    keys, key = keys_for(op, args, state)
    if not key or any(_kind(args[op.positions[name]])[2] for name in op.mutated):
        return None
    values: dict[str, Any] = dict(
        zip(op.parameters, [*args, *(None for _ in op.returns)], strict=False)
    )
    values |= {new.name: values[new.source] for new in op.new_values}
    inputs = by_label(values, op.inputs)
    sources = tuple(name for name, tensor in inputs.items() if tensor.requires_grad)
    dirty = {n.name: n.source for n in op.new_values if n.name in op.outputs}
    dirty = {new: old for new, old in dirty.items() if can_differentiate(values[old])}
    others = [name for name in op.mutated if name not in dirty.values()]
    read = read_by_formulas(op, sources, False)
    recorder, adopters = recorder_and_adopters(op, values, inputs, by_label(values, dirty), read)
    if not sources or adopters or any(values[name].requires_grad for name in others):
        return None
    kernel: Any = kernels.get(key) or kernels.get("BackendSelect")
    run = hasattr(kernel, "prepare") and kernel.prepare(keys, args)
    copied = [op.positions[name] for name in op.mutated if name in read]
    pickers = picker(op, [*dirty.values()]), picker(op, others)
    return _Route(run or (lambda given: dispatch(*given)), recorder, copied, [*dirty], *pickers)
