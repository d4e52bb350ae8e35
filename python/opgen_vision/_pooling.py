"""The pooling ops, which also take their boxes as a list with one tensor for each image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _generated

Boxes = Tensor | Sequence[Tensor]
Size = int | Sequence[int]


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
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
    indexed = _with_batch_index(boxes, input)
    return _generated.roi_align(input, indexed, output_size, spatial_scale, sampling_ratio, aligned)


def roi_pool(input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """Take the maximum over a grid of bins in each box. The arguments are as in `roi_align`."""
    return _generated.roi_pool(input, _with_batch_index(boxes, input), output_size, spatial_scale)[
        0
    ]


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """Like an aligned `roi_align`, but each bin reads channels of its own.

    Returns [K, C / (height * width), height, width].
    """
    indexed = _with_batch_index(boxes, input)
    return _generated.ps_roi_align(input, indexed, output_size, spatial_scale, sampling_ratio)


def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0
) -> Tensor:
    """Like `ps_roi_align`, but each bin is the average of whole pixels."""
    return _generated.ps_roi_pool(
        input, _with_batch_index(boxes, input), output_size, spatial_scale
    )


def _with_batch_index(boxes: Boxes, input: Tensor) -> Tensor:
    if isinstance(boxes, Tensor) or not isinstance(boxes, Sequence):
        return boxes
    rows = []
    for index, corners in enumerate(boxes):
        if corners.dim() != 2 or corners.shape[1] != 4:
            raise ValueError(f"boxes[{index}] must be [L, 4], but got {list(corners.shape)}")
        # bfloat16 can't count past 256.
        wide = corners.to(torch.promote_types(corners.dtype, torch.float32))
        rows.append(torch.nn.functional.pad(wide, (1, 0), value=index))
    return torch.cat(rows) if rows else input.new_empty(0, 5)
