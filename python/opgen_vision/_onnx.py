"""The ops in standard ONNX operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.onnx.ops import symbolic

Pair = Sequence[int]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    if scores.dtype == torch.float64:  # ONNX takes float32, which holds the ranks exactly
        return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold)
    return _suppress(boxes, scores.float()[None], iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Each class gets a row of scores, in which the others' boxes are below the least score."""
    order = scores.argsort(descending=True)
    classes = idxs.long()[order]
    ranks = torch.arange(order.shape[0], 0, -1, device=order.device).float()
    rows = torch.where(classes.unique()[:, None] == classes, ranks, -1)
    kept = _suppress(boxes[order], rows, iou_threshold, least_score=0.0)
    # Not a sort, which would trust the length.
    return order[torch.full_like(order, -1).scatter(0, kept, kept) >= 0]


def _suppress(
    boxes: Tensor, scores: Tensor, iou_threshold: float, least_score: float | None = None
) -> Tensor:
    """`scores` has a row for each class. The result goes class by class, and has a false length."""
    if not iou_threshold >= 0:
        raise ValueError(f"ONNX takes no iou_threshold of {iou_threshold}")
    corners = _inverted_as_empty(boxes.float())  # ONNX would swap their corners
    limits = [torch.iinfo(torch.int64).max, _rounded_down(min(iou_threshold, 1.0))]
    limits += [] if least_score is None else [least_score]
    inputs = [corners[None], scores[None], *(torch.tensor([limit]) for limit in limits)]
    # Only a new name for the length: ONNX Runtime shares memory among sizes of one name.
    shape = [boxes[:, 0].nonzero().shape[0], 3]
    return symbolic("NonMaxSuppression", inputs, dtype=torch.int64, shape=shape)[:, 2]


def _rounded_down(value: float) -> float:
    """To float32, so that an overlap exceeds the result exactly when it exceeds `value`."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(math.floor(fraction * 2**24), exponent - 24)


def roi_align(
    input: Tensor, boxes: Tensor, bins: Pair, scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    wide = _wide(input)
    corners = boxes[:, 1:].to(wide.dtype)
    if aligned and sampling_ratio <= 0:  # ONNX Runtime refuses a negative count of samples
        corners = _inverted_as_empty(corners)
    inputs = [wide, corners, boxes[:, 0].long()]
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": bins[0],
        "output_width": bins[1],
        "sampling_ratio": max(sampling_ratio, 0),
        "spatial_scale": float(scale),
    }
    shape = [boxes.shape[0], input.shape[1], *bins]
    output = symbolic("RoiAlign", inputs, attributes, dtype=wide.dtype, shape=shape, version=16)
    return output.to(input.dtype)


def roi_pool_values(input: Tensor, boxes: Tensor, bins: Pair, scale: float) -> Tensor:
    wide = _wide(input)
    inputs, shape = [wide, boxes.to(wide.dtype)], [boxes.shape[0], input.shape[1], *bins]
    attributes: dict[str, Any] = {"pooled_shape": bins, "spatial_scale": float(scale)}
    return symbolic("MaxRoiPool", inputs, attributes, dtype=wide.dtype, shape=shape).to(input.dtype)


def roi_pool(input: Tensor, boxes: Tensor, bins: Pair, scale: float) -> tuple[Tensor, Tensor]:
    """ONNX has no argmax here. The exporter drops the nodes that find it, unless it is used."""
    output = roi_pool_values(input, boxes, bins, scale)
    # Pooling the coordinates gives each bin's edges. They count from 1, as an empty bin gives 0.
    ones = torch.ones_like(_wide(input[:, :1]))
    y, x = ones.cumsum(2), ones.cumsum(3)
    places = torch.cat([y, x, -y, -x], dim=1)
    edges = roi_pool_values(places, boxes, bins, scale)[..., None]
    is_inside = (places[0].flatten(1)[:, None, None] <= edges).all(1, keepdim=True)
    pixels = input[boxes[:, 0].long()].flatten(2)[:, :, None, None]
    is_best = is_inside & (pixels == output[..., None])
    return output, torch.where(is_best.any(4), is_best.int().argmax(4), -1).int()


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    mask: Tensor | None,
) -> Tensor:
    inputs = [t if t is None else _wide(t) for t in (input, weight, offset, bias, mask)]
    attributes: dict[str, Any] = {
        "dilations": dilation,
        "group": int(input.shape[1] // weight.shape[1]),
        "offset_group": int(offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])),
        "pads": [*padding, *padding],
        "strides": stride,
    }
    shape, dtype = [input.shape[0], weight.shape[0], *offset.shape[2:]], _wide(input).dtype
    output = symbolic("DeformConv", inputs, attributes, dtype=dtype, shape=shape, version=19)
    return output.to(input.dtype)


def _inverted_as_empty(corners: Tensor) -> Tensor:
    first, second = corners[:, :2], corners[:, 2:]
    return torch.cat([first, second.maximum(first)], dim=1)


def _wide(tensor: Tensor) -> Tensor:
    """The kernels' geometry and sums are in at least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
