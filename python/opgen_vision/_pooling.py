"""The pooling ops, which also take their boxes as a list with one tensor for each image."""

# mypy: disable-error-code="attr-defined, no-untyped-call"

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch
from torch import Tensor

from . import _generated

# TorchScript knows no Sequence, and knows a number-or-pair only by this name.
if TYPE_CHECKING:
    _Item = TypeVar("_Item")
    BroadcastingList2: TypeAlias = _Item | Sequence[_Item]
    Boxes: TypeAlias = Tensor | Sequence[Tensor]
else:
    from torch.jit.annotations import BroadcastingList2

    Boxes = Tensor | list[Tensor]


class BoxShapeError(AssertionError, RuntimeError, ValueError):
    """Callers of torchvision catch the first of these, and callers of an op the others."""


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Average bilinear samples over a grid of bins in each box.

    Args:
        input: [N, C, H, W].
        boxes: [K, 5], as (batch index, x1, y1, x2, y2); or one [L, 4] tensor for each image.
        output_size: The number of bins, or its height and width.
        spatial_scale: What turns the boxes' coordinates into the input's.
        sampling_ratio: Samples along each side of a bin. At 0 or less, about one a pixel.
        aligned: Whether pixels' centres are at 0.5, 1.5 and so on, not at whole coordinates.

    Returns:
        [K, C, height, width].
    """
    indexed = _with_batch_index("roi_align", boxes, input)
    return _generated.roi_align(input, indexed, output_size, spatial_scale, sampling_ratio, aligned)


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: BroadcastingList2[int], spatial_scale: float = 1.0
) -> Tensor:
    """Take the maximum over a grid of bins in each box. The arguments are as in `roi_align`."""
    indexed = _with_batch_index("roi_pool", boxes, input)
    if not torch.jit.is_scripting() and _needs_no_argmax(input):
        return _generated._roi_pool_values(input, indexed, output_size, spatial_scale)
    return _generated.roi_pool(input, indexed, output_size, spatial_scale)[0]


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """Like an aligned `roi_align`, but each bin reads channels of its own.

    Returns [K, C / (height * width), height, width].
    """
    indexed = _with_batch_index("ps_roi_align", boxes, input)
    return _generated.ps_roi_align(input, indexed, output_size, spatial_scale, sampling_ratio)


def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: BroadcastingList2[int], spatial_scale: float = 1.0
) -> Tensor:
    """Like `ps_roi_align`, but each bin is the average of whole pixels."""
    indexed = _with_batch_index("ps_roi_pool", boxes, input)
    return _generated.ps_roi_pool(input, indexed, output_size, spatial_scale)


@torch.jit.unused
def _needs_no_argmax(input: Tensor) -> bool:
    """A trace or an export may be differentiated later, so it keeps the whole op."""
    is_traced = type(input) is not Tensor or torch.jit.is_tracing()
    return not is_traced and not (input.requires_grad and torch.is_grad_enabled())


@torch.fx.wrap  # only a later call shows whether the boxes are a list
def _with_batch_index(op: str, boxes: Boxes, input: Tensor) -> Tensor:
    if isinstance(boxes, Tensor):
        _check_columns(op, "boxes", boxes, 5)
        return boxes
    if not torch.jit.is_scripting():
        if torch.overrides.is_tensor_like(boxes):
            return boxes  # type: ignore[return-value]
        if not isinstance(boxes, Sequence) or not all(map(torch.overrides.is_tensor_like, boxes)):
            raise BoxShapeError(_wrong_boxes(op, "they are neither"))
    rows = []
    for index, corners in enumerate(boxes):
        _check_columns(op, f"boxes[{index}]", corners, 4)
        # bfloat16 can't count past 256.
        wide = corners.to(torch.promote_types(corners.dtype, torch.float32))
        rows.append(torch.nn.functional.pad(wide, (1, 0), value=float(index)))
    return torch.cat(rows) if len(rows) > 0 else input.new_empty(0, 5)


def _check_columns(op: str, name: str, boxes: Tensor, count: int) -> None:
    # A trace would warn of the comparison. There the op's own check serves.
    if boxes.dim() != 2 or (not torch.jit.is_tracing() and boxes.size(1) != count):
        raise BoxShapeError(_wrong_boxes(op, f"the shape of {name} is {list(boxes.shape)}"))


def _wrong_boxes(op: str, found: str) -> str:
    return f"opgen_vision::{op}: boxes must be a Tensor[K, 5] or a List[Tensor[L, 4]], but {found}"
