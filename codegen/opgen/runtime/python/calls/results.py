"""What happens to a Python kernel's results. Round a C++ kernel, results.cpp does the same.

Tracing trusts the rules, so a result that differs is an error, or is given its rule's strides.
Autograd would write history on a result that someone else holds, so such a result is copied.
That takes two steps. First each is replaced by an alias, which frees the kernel's own tensor
unless the kernel keeps it. Then `owned` can tell whether its memory has another holder.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ..errors import failure, wrong_result
from ..op import Op
from ..private.autograd import version_of
from ..private.memory import is_own, share_memory
from ..shapes import CONTIGUOUS, Arrangement, Dynamic, Shape
from ..sizes import equal, holds, is_known, is_same
from ..values import LISTS, PLAIN_TENSORS, show, show_tensor, tensors_in
from .layouts import arranged


def unpacked(op: Op, returned: object) -> Sequence[object]:
    """The results of an op that has several."""
    count = len(op.returns)
    if isinstance(returned, LISTS) and len(returned) == count:
        return returned
    if all(result.is_mutated for result in op.returns):
        return [None] * count
    saved = ", ".join(result.name for result in op.returns if result.is_saved)
    why = f". A kernel, or a reference that serves as one, must return {saved} too" if saved else ""
    raise failure(op, f"the kernel returned {show(returned)}, not {count} values{why}")


def with_saved(op: Op, returned: object) -> object:
    """All of the op's results, from a function that may have left out the `saved` ones."""
    visible = [result for result in op.returns if not result.is_saved]
    several = tuple if len(visible) == 1 and visible[0].is_list else LISTS
    if isinstance(returned, several) and len(returned) == len(op.returns):
        return op.pack(returned)
    given = returned if len(visible) > 1 and isinstance(returned, LISTS) else [returned]
    if visible and len(given) != len(visible):
        raise failure(op, f"a function returned {show(returned)}, not {len(visible)} values")
    values = dict(zip((result.name for result in visible), given, strict=False))
    return op.pack([values.get(result.name) for result in op.returns])


def within(op: Op, name: str, value: object, length: Dynamic) -> None:
    is_integer = isinstance(value, int | torch.SymInt) and not isinstance(value, bool)
    if not is_integer or not holds(cast(int, value) >= 0) or not length.allows(cast(int, value)):
        raise wrong_result(op, name, value)


def picked(op: Op, returned: object, *indices: int) -> object:
    """The op's results among all that a kernel returns."""
    if not isinstance(returned, LISTS) or max(indices) >= len(returned):
        raise failure(op, f"the kernel returned {show(returned)}, which has no item {max(indices)}")
    return op.pack([returned[index] for index in indices])


def check_was_filled(op: Op, returned: object, results: Sequence[object], *others: object) -> None:
    """Catch a structured kernel that has made a result of its own, and left ours as it was.

    A write through a pointer leaves no trace, so only a new tensor of that very kind counts.
    """
    given = [tensor for value in (*results, *others) for tensor in tensors_in(value)]
    new = [t for t in tensors_in(returned) if not any(share_memory(t, other) for other in given)]
    for result in (tensor for value in results for tensor in tensors_in(value)):
        is_untouched = not result.is_inference() and version_of(result) == 0
        is_untouched = is_untouched and not is_known(result.numel() == 0)
        if is_untouched and any(is_same(tensor.shape, result.shape) for tensor in new):
            cure = "Write to the tensor that it is given, or remove `structured`"
            raise failure(op, f"the kernel is structured, but it returned a new tensor. {cure}")


def counted(op: Op, name: str, value: object, count: int) -> list[object]:
    if not isinstance(value, LISTS) or len(value) != count:
        raise wrong_result(op, name, value)
    return list(value)


def conformed(
    op: Op,
    name: str,
    value: object,
    dtype: torch.dtype,
    shape: Sequence[int],
    device: torch.device,
    arrangement: Arrangement = CONTIGUOUS,
) -> object:
    if (  # the usual case, in which no size is symbolic
        type(value) is Tensor
        and value.shape == shape
        and value.dtype == dtype
        and value.device == device
        and arrangement is CONTIGUOUS
        and not (dtype.is_complex or value.is_neg())
    ):
        return value.contiguous().data
    tensor = _verified(op, name, value, dtype, shape, device)
    return alias(arranged(tensor.resolve_conj().resolve_neg(), arrangement))


def conformed_dynamic(
    op: Op,
    name: str,
    value: object,
    dtype: torch.dtype,
    shape: Shape,
    device: torch.device,
    arrangement: Arrangement = CONTIGUOUS,
) -> object:
    if not isinstance(value, Tensor) or value.dtype != dtype or value.dim() != len(shape):
        raise wrong_result(op, name, value)
    for size, wanted in zip(value.shape, shape, strict=True):
        if not (wanted.allows(size) if isinstance(wanted, Dynamic) else holds(size == wanted)):
            raise wrong_result(op, name, value)
    return conformed(op, name, value, dtype, value.shape, device, arrangement)


def conformed_like(
    op: Op,
    name: str,
    value: object,
    source: str,
    model: Tensor | Sequence[Tensor | None] | None,
    dtype: torch.dtype | None,
    device: torch.device,
) -> object:
    if isinstance(model, Sequence):
        pairs = zip(counted(op, name, value, len(model)), model, strict=True)
        return [conformed_like(op, name, item, source, one, dtype, device) for item, one in pairs]
    if model is None:
        if value is not None or not op.parameters[name].has_optional_items:
            raise wrong_result(op, name, value)
        return None
    if op.parameters[source].is_laid_out:
        return conformed(op, name, value, dtype or model.dtype, model.shape, device)
    tensor = _verified(op, name, value, dtype or model.dtype, model.shape, device)
    like = torch.empty_like(model, dtype=tensor.dtype, device=device)
    return alias(tensor) if is_same(like.stride(), tensor.stride()) else like.copy_(tensor)


def _verified(
    op: Op, name: str, value: object, dtype: torch.dtype, shape: Sequence[int], device: torch.device
) -> Tensor:
    if not isinstance(value, Tensor):
        raise wrong_result(op, name, value)
    if value.dtype != dtype or not holds(equal(value.shape, shape)):
        raise wrong_result(op, name, value, show_tensor(dtype, shape))
    if value.device != device and value.device.type != device.type:
        raise failure(op, f"the kernel returned {name} on {value.device}, not on {device}")
    return value


def without_rule(op: Op, name: str, value: object) -> object:
    if not isinstance(value, Tensor | None) and not op.parameters[name].is_list:
        raise failure(op, f"the kernel returned {type(value).__name__} for {name}, not a tensor")
    return alias(value)


def alias(value: object) -> object:
    """A lazy sign or conjugate is resolved, since a result has neither."""
    if isinstance(value, Tensor) and type(value) in PLAIN_TENSORS:
        return value.data.clone() if value.is_conj() or value.is_neg() else value.data
    return list(map(alias, value)) if isinstance(value, LISTS) else value


def owned(result: object, *others: object, is_padded: bool = False) -> object:
    """The result, or a copy if it may be shared. A subclass is only compared with `others`."""
    if type(result) is Tensor:
        return result if is_own(result) else _copy(result, is_padded)
    if isinstance(result, list):
        for index in range(len(result)):  # in place, so that a copy frees what it replaces
            result[index] = owned(result[index], *others, result[:index], is_padded=is_padded)
    elif isinstance(result, Tensor):
        tensors = (tensor for other in others for tensor in tensors_in(other))
        if any(share_memory(result, tensor) for tensor in tensors):
            return _copy(result, is_padded)
    return result


def _copy(tensor: Tensor, is_padded: bool) -> Tensor:
    if not is_padded:
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor).data
