"""`autogen`: an op's `out=` and in-place variants. Both are composites of the op itself."""

import warnings
from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor

from . import private, private_extras
from .autograd import needs_grad
from .call import Call
from .description import Op
from .library import Library
from .memo import PLAIN_TENSORS, UNKNOWN, remember
from .old_values import old_values, read_by_formulas
from .overlap import check_overlap
from .plans import Filled
from .results import checked_call, expand
from .values import LISTS, by_label, equal, holds, is_known, show, tensors_in

Kernel = Callable[..., Any]
_EXPLICIT = "CompositeExplicitAutograd"
_ALIGNMENT = 16  # bytes; a kernel may store whole vectors in an output, since that is usually new


def in_place_kernel(variant: Op, op: Op) -> Kernel:
    first = op.arguments[0].name

    def kernel(*args: Any, **kwargs: Any) -> Any:
        values = op.gather(args, kwargs)
        target = values[first]
        values |= old_values(op, values, _may_be_saved(op, values), tensors_in(target))
        with private.without_autocast():  # as torch has it, since a cast would change the dtype
            result = op.call(values)
        if result.dtype != target.dtype or not holds(equal(result.shape, target.shape)):
            differs = f"the result is {show(result)}, but {first} is {show(target)}"
            raise RuntimeError(f"{variant.name}: {differs}, so it can't be written in place")
        return target.copy_(result)

    return kernel


def _may_be_saved(op: Op, values: dict[str, Any]) -> Collection[str]:
    if not torch.is_grad_enabled() or not op.outputs:
        return ()
    inputs, is_hidden = by_label(values, op.inputs), private.has_transform()
    wanted = tuple(label for label, tensor in inputs.items() if is_hidden or tensor.requires_grad)
    has_tangents = is_hidden or any(map(private.has_tangent, inputs.values()))
    if op.is_implicit and (wanted or has_tangents):
        return op.tensor_names
    return read_by_formulas(op, wanted, has_tangents)


def buffers(where: str, out: Any, count: int) -> Any:
    """The wrapper's `out=`, for an op with several results."""
    if not isinstance(out, LISTS) or len(out) != count:
        raise TypeError(f"{where}: out must be a tuple of {count} tensors")
    return out


def out_kernel(variant: Op, op: Op, library: Library, writer: str = "") -> Kernel:
    """`writer` is the op that runs a structured kernel on the buffers that it is given."""
    planned: dict[Any, Call] = {}

    def plan(values: dict[str, Any]) -> Call | None:
        """None unless the tensors are plain, and their device has a kernel that fills them."""
        try:
            call = planned.get(signature := op.signature(*values.values()))
        except UNKNOWN:
            return None
        if call is None:
            remember(planned, signature, call := checked_call(op, dict(values)))
            call.values = {}
        keys = private.key_of_device(call.device), _EXPLICIT
        key = next((k for k in keys if private.has_kernel(library.ops[writer].name, k)), "")
        if key in op.nondeterministic:
            op.nondeterministic.alert()
        return call if key and call.device.type != "meta" else None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        values = variant.gather(args, kwargs)
        _check_buffers(variant, op, values)
        outs = {name: values.pop(name) for name in variant.mutated}
        with private.without_autocast():
            call = plan(values) if writer and _are_apart(outs, by_label(values, values)) else None
            if not (call and _write_straight(variant, library.ops[writer], call, values, outs)):
                results = op.unpack(op.call(values))
                _prepare(variant, outs, results, results[0].device)
                for out, result in zip(outs.values(), results, strict=True):
                    out.copy_(result)
        return variant.pack([*outs.values()])

    return kernel


def _check_buffers(variant: Op, op: Op, values: dict[str, Any]) -> None:
    for name in variant.mutated:
        if values[name] is None:
            raise RuntimeError(f"{variant.name}: {name} must be a tensor, but got None")
    tensors = [*by_label(values, [*(op.outputs and op.inputs), *variant.mutated]).values()]
    if needs_grad(tensors):
        raise RuntimeError(
            f"{variant.name}: functions with out=... arguments don't support automatic"
            " differentiation, but one of the arguments requires grad."
        )
    if any(map(_has_tangent, tensors)):
        raise NotImplementedError(
            f"Trying to use forward AD with {variant.name} that does not support it because it is"
            " an out= function"
        )
    if not private.has_transform():
        check_overlap(variant, values)


def _has_tangent(tensor: Tensor) -> bool:
    """A tensor of vmap can't be asked, and the op and the copy then give the right one."""
    return not private_extras.is_batched(tensor) and private.has_tangent(tensor)


def _are_apart(outs: dict[str, Tensor], inputs: dict[str, Tensor]) -> bool:
    """A kernel may count on outputs that are plain, and share no memory with anything."""
    if private.has_transform() or any(type(out) not in PLAIN_TENSORS for out in outs.values()):
        return False
    if not torch.is_inference_mode_enabled() and any(out.is_inference() for out in outs.values()):
        return False  # so that the copy raises
    storages = set(map(private_extras.storage_of, outs.values()))
    others = map(private_extras.storage_of, inputs.values())
    return len(storages) == len(outs) and storages.isdisjoint(others)


def _write_straight(
    variant: Op, writer: Op, call: Call, values: dict[str, Any], outs: dict[str, Tensor]
) -> bool:
    """False if a buffer is not laid out as the kernel expects."""
    arguments = [expand(call, *pair) for pair in values.items()]
    plans: list[Any] = [call.plans[result.name] for result in call.op.returns]
    on_meta = copy(call)
    on_meta.device = torch.device("meta")
    empty = (plan.empty if isinstance(plan, Filled) else plan for plan in plans)
    models = [plan.allocate(on_meta, arguments) for plan in empty]
    _prepare(variant, outs, models, call.device)
    if not all(map(_is_laid_out_as, outs.values(), models)):
        return False
    for out, plan in zip(outs.values(), plans, strict=True):
        if isinstance(plan, Filled):
            plan.write(call, out, arguments)
    aliases = [out.detach() for out in outs.values()]  # a kernel may give its output other memory
    writer.call(values | dict(zip(writer.mutated, aliases, strict=True)))
    for out, alias in zip(outs.values(), aliases, strict=True):
        if alias.data_ptr() != out.data_ptr():
            out.copy_(alias)
    return True


def _is_laid_out_as(out: Tensor, model: Tensor) -> bool:
    strides = zip(out.stride(), model.stride(), model.shape, strict=True)
    is_aligned = out.data_ptr() % _ALIGNMENT == 0
    return is_aligned and all(given == wanted for given, wanted, size in strides if size > 1)


def _prepare(
    variant: Op, outs: dict[str, Tensor], models: Sequence[Tensor], device: torch.device
) -> None:
    """Check all buffers, and only then resize any."""
    for (name, out), model in zip(outs.items(), models, strict=True):
        for what, wanted in (("dtype", model.dtype), ("device", device)):
            if (given := getattr(out, what)) != wanted:
                expected = f"Expected {name} tensor to have {what} {show(wanted)}"
                raise RuntimeError(f"{variant.name}: {expected}, but got {show(given)} instead")
    for out, model in zip(outs.values(), models, strict=True):
        if is_known(equal(out.shape, model.shape)):
            continue
        if not is_known(out.numel() == 0):
            warnings.warn(
                f"{variant.name}: An output with one or more elements was resized since it had"
                f" shape {show(out.shape)}, which does not match the required output shape"
                f" {show(model.shape)}. Resize it to zero elements first, with t.resize_(0).",
                stacklevel=2,
            )
        out.resize_(model.shape)
        if not model.is_contiguous():
            out.as_strided_(model.shape, model.stride())
