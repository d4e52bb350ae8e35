"""`autogen`: an op's `out=` and in-place variants. Both are composites of the op itself."""

import warnings
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from ..autograd.node import needs_grad
from ..calls.checks import check_arguments
from ..calls.determinism import alert_nondeterministic
from ..calls.layouts import fill
from ..op import Kernel, Op, Values
from ..private.autocast import without_autocast
from ..private.autograd import has_transform
from ..private.dispatch import has_kernel, key_of_device
from ..private.memory import has_storage, is_zero_tensor, storage_of
from ..private.tangents import has_tangent, may_have_tangents
from ..private.transforms import is_batched
from ..sizes import equal, holds, is_known, is_same
from ..values import LISTS, PLAIN_TENSORS, Tensors, by_label, show, tensors_in
from .old_values import old_values, read_by_formulas
from .overlap import check_overlap

_EXPLICIT = "CompositeExplicitAutograd"
_ALIGNMENT = 16  # bytes; a kernel may store whole vectors in an output, since that is usually new


def in_place_kernel(variant: Op, op: Op) -> Kernel:
    first = op.arguments[0].name

    def kernel(target: Tensor, /, *args: object, **kwargs: object) -> Tensor:
        values = op.gather([target, *args], kwargs)
        values |= old_values(op, values, _may_be_saved(op, values), tensors_in(target))
        with without_autocast():  # as torch has it, since a cast would change the dtype
            (result,) = op.unpack(op.call(values))
        if result.dtype != target.dtype or not holds(equal(result.shape, target.shape)):
            differs = f"the result is {show(result)}, but {first} is {show(target)}"
            raise RuntimeError(f"{variant.name}: {differs}, so it can't be written in place")
        return target.copy_(result)

    return kernel


def _may_be_saved(op: Op, values: Values) -> Collection[str]:
    if not torch.is_grad_enabled() or not op.derivatives.outputs:
        return ()
    inputs, is_hidden = by_label(values, op.derivatives.inputs), has_transform()
    wanted = [label for label, tensor in inputs.items() if is_hidden or tensor.requires_grad]
    has_tangents = is_hidden or (may_have_tangents() and any(map(has_tangent, inputs.values())))
    if op.is_implicit and (wanted or has_tangents):
        return list(values)
    return read_by_formulas(op, wanted, has_tangents)


def buffers(where: str, out: object, count: int) -> Sequence[Tensor]:
    """The wrapper's `out=`, for an op with several results."""
    if not isinstance(out, LISTS) or len(out) != count:
        raise TypeError(f"{where}: out must be a tuple of {count} tensors")
    return out


def out_kernel(variant: Op, op: Op, writer: Op | None = None) -> Kernel:
    """`writer` is the hidden op that runs a structured kernel on the buffers that it is given."""

    def kernel(*args: object, **kwargs: object) -> object:
        values = variant.gather(args, kwargs)
        _check_buffers(variant, op, values)
        outs = by_label(values, variant.mutated)
        values = {name: value for name, value in values.items() if name not in outs}
        with without_autocast():
            if writer is None or not _write_straight(variant, op, writer, values, outs):
                results = op.unpack(op.call(values))
                _prepare(variant, op, outs, results, results[0].device)
                for out, result in zip(outs.values(), results, strict=True):
                    out.copy_(result)
        return variant.pack([*outs.values()])

    return kernel


def _check_buffers(variant: Op, op: Op, values: Values) -> None:
    for name in variant.mutated:
        if values[name] is None:
            raise RuntimeError(f"{variant.name}: {name} must be a tensor, but got None")
    inputs = op.derivatives.inputs if op.derivatives.outputs else ()
    tensors = [*by_label(values, [*inputs, *variant.mutated]).values()]
    if needs_grad(*tensors):
        raise RuntimeError(
            f"{variant.name}: functions with out=... arguments don't support automatic"
            " differentiation, but one of the arguments requires grad."
        )
    if may_have_tangents() and any(map(_has_tangent, tensors)):
        raise NotImplementedError(
            f"Trying to use forward AD with {variant.name} that does not support it because it is"
            " an out= function"
        )
    if not has_transform():
        check_overlap(variant, values)


def _has_tangent(tensor: Tensor) -> bool:
    """A tensor of vmap can't be asked, and the op and the copy then give the right one."""
    return not is_batched(tensor) and has_tangent(tensor)


def _are_plain_and_apart(outs: Tensors, inputs: Tensors) -> bool:
    """A kernel may count on outputs that are plain, and share no memory with anything."""
    if has_transform() or not all(map(_is_plain, [*outs.values(), *inputs.values()])):
        return False
    if not torch.is_inference_mode_enabled() and any(out.is_inference() for out in outs.values()):
        return False  # so that the copy raises
    storages = set(map(storage_of, outs.values()))
    return len(storages) == len(outs) and storages.isdisjoint(map(storage_of, inputs.values()))


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN_TENSORS and has_storage(tensor) and not is_zero_tensor(tensor)


def _write_straight(variant: Op, op: Op, writer: Op, values: Values, outs: Tensors) -> bool:
    """Let the kernel fill the buffers, if it can. The result says whether it did."""
    if not _are_plain_and_apart(outs, by_label(values, values)):
        return False
    device = check_arguments(op, *values.values())
    keys = [
        key for key in (key_of_device(device), _EXPLICIT) if has_kernel(writer.registered_name, key)
    ]
    if not keys or device.type == "meta":
        return False
    layouts = list(filter(None, op.layouts_for(values)))
    if keys[0] in op.nondeterministic:
        alert_nondeterministic(op)
    models = [layout.on_meta() for layout in layouts]
    _prepare(variant, op, outs, models, device)
    if not all(map(_is_laid_out_as, outs.values(), models)):
        return False
    for out, layout in zip(outs.values(), layouts, strict=True):
        if layout.start is not None:
            fill(out, layout.start)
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
    variant: Op, op: Op, outs: Tensors, models: Sequence[Tensor], device: torch.device
) -> None:
    """Check all buffers, and only then resize any."""
    for (name, out), model in zip(outs.items(), models, strict=True):
        for what, wanted in (("dtype", model.dtype), ("device", device)):
            if (given := getattr(out, what)) != wanted:
                expected = f"Expected {name} tensor to have {what} {show(wanted)}"
                raise RuntimeError(f"{variant.name}: {expected}, but got {show(given)} instead")
    for out, model, result in zip(outs.values(), models, op.returns, strict=True):
        if is_same(out.shape, model.shape):
            continue
        if not is_known(out.numel() == 0):
            warnings.warn(
                f"{variant.name}: An output with one or more elements was resized since it had"
                f" shape {show(out.shape)}, which does not match the required output shape"
                f" {show(model.shape)}. Resize it to zero elements first, with t.resize_(0).",
                stacklevel=2,
            )
        out.resize_(model.shape)
        if not model.is_contiguous() and not result.is_padded:  # for which there is no room
            out.as_strided_(model.shape, model.stride())
