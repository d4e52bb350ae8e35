"""The same values, laid out in memory in other ways."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torch import Tensor

from opgen.verify.conformance.outcome import Lacks
from opgen.verify.sampling.subject import Subject, Values, changed, is_floating, whole_storage, wide

_TAIL = 256  # elements after the last, into which a whole block may reach


def _padding_for(tensor: Tensor, filler: float) -> float:
    """The value to pad a tensor with. Integers get 0, since one could be read as an index."""
    return filler if is_floating(tensor) and tensor.itemsize > 1 else 0


def _placed(
    tensor: Tensor, filler: float, order: list[int], step: int = 1, pad: int = 0, offset: int = 1
) -> Tensor:
    """Copy into a buffer. `order` starts with the densest dim, and `pad` follows each row."""
    strides, extent = [0] * tensor.dim(), step
    for position, dim in enumerate(order):
        strides[dim] = extent
        extent *= max(tensor.shape[dim], 1)
        if position == 0:
            extent += pad
    storage = tensor.new_full([offset + extent + _TAIL], _padding_for(tensor, filler))
    return storage.as_strided(tensor.shape, strides, offset).copy_(tensor)


def _last_first(tensor: Tensor) -> list[int]:
    return list(range(tensor.dim()))[::-1]


def _with_offset(tensor: Tensor, filler: float) -> Tensor:
    """A contiguous copy that is aligned to no more than an element."""
    return _placed(tensor, filler, _last_first(tensor))


def _aligned(tensor: Tensor, filler: float) -> Tensor:
    """A contiguous copy that still takes a kernel's vectorised path."""
    return _placed(tensor, filler, _last_first(tensor), offset=64)


def with_gaps(tensor: Tensor, filler: float = 0) -> Tensor:
    return _placed(tensor, filler, _last_first(tensor), step=2)


def _with_padded_rows(tensor: Tensor, filler: float) -> Tensor:
    return _placed(tensor, filler, _last_first(tensor), pad=3)


def _reversed(tensor: Tensor, filler: float) -> Tensor:
    return _placed(tensor, filler, list(range(tensor.dim())))


def _channels_last(tensor: Tensor, filler: float) -> Tensor:
    order = sorted(_last_first(tensor), key=lambda dim: dim != 1)
    return _placed(tensor, filler, order)


_LAYOUTS: dict[str, Callable[..., Tensor]] = {
    "at a storage offset of 1": _with_offset,
    "with gaps": with_gaps,
    "transposed": _reversed,
    "with padded rows": _with_padded_rows,
    "with channels last": _channels_last,
    "inside a larger buffer": _aligned,
}


def in_each_layout(
    subject: Subject, values: Values, check: Callable[[Values], object], filler: float
) -> None:
    """Run a check with all tensors in each layout, then in mixed ones, as `require` allows."""
    names = [a.name for a in subject.op.schema.tensor_arguments if values[a.name] is not None]
    kinds = list(_LAYOUTS)
    mixes = [[kind] * len(names) for kind in kinds]
    if len(names) > 1:
        mixes += [[kinds[(i + shift) % 4] for i in range(len(names))] for shift in (0, 3)]
    lack = None
    for mix in mixes:
        variant, shown = values, []
        for name, kind in zip(names, mix, strict=True):
            attempt = changed(variant, partial(_LAYOUTS[kind], filler=filler), name)
            if not subject.op.rules.require or subject.accepts(attempt):
                variant = attempt
                shown.append(f"{name} {kind}")
        try:
            check(variant)
        except Lacks as refusal:
            lack = lack or Lacks(f"{', '.join(shown)}: {refusal}")
        except Exception as error:
            error.add_note(f"the layout: {', '.join(shown)}")
            raise
    if lack:
        raise lack


def with_other_padding(tensor: Tensor) -> Tensor:
    """A copy in the same layout, with zeros around its elements."""
    storage = whole_storage(tensor).new_zeros(whole_storage(tensor).shape)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor)


def is_padding_intact(tensor: Tensor, filler: float) -> bool:
    """Whether the padding still holds `filler`. This overwrites the tensor's own elements."""
    padding = _padding_for(tensor, filler)
    tensor.fill_(padding)
    return bool((wide(whole_storage(tensor)) == padding).all())
