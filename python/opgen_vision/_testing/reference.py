"""The ops' definitions, in slow and plain torch."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

Pair = Sequence[int]
_FAR = 1e9  # an offset that leads outside any image
# From the boxes' two ends on an axis, each [K, 1, 1], to the [K, bins, size] weights of its pixels.
Weights = Callable[[Tensor, Tensor, int, int], Tensor]


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    sides = boxes[:, None, 2:].minimum(boxes[:, 2:]) - boxes[:, None, :2].maximum(boxes[:, :2])
    shared = sides.clamp(min=0).prod(2)
    overlaps = (shared / (areas[:, None] + areas - shared)).double()
    suppresses = (overlaps > iou_threshold) & (idxs[:, None] == idxs)
    keep, is_dropped = [], torch.zeros_like(scores, dtype=torch.bool)
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not is_dropped[index]:
            keep.append(index)
            is_dropped |= suppresses[index]
    return torch.tensor(keep, dtype=torch.int64, device=boxes.device)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold)


def _sampled(scale: float, sampling_ratio: int, aligned: bool) -> Weights:
    def weights(low: Tensor, high: Tensor, bins: int, size: int) -> Tensor:
        length = (high - low) * scale if aligned else ((high - low) * scale).clamp(min=1)
        samples = (length / bins).ceil().clamp(min=0)
        samples = samples.fill_(sampling_ratio) if sampling_ratio > 0 else samples
        index = low.new_tensor(range(int(samples.max()) if len(low) else 0))
        steps = low.new_tensor(range(bins))[:, None] + (index + 0.5) / samples.clamp(min=1)
        at = low * scale - 0.5 * aligned + length * steps / bins
        share = ((index < samples) & (at >= -1) & (at <= size)) / samples.clamp(min=1)
        at = at.clamp(0, size - 1)
        before, fraction = at.long(), at.frac()
        result = low.new_zeros(len(low), bins, size + 1)
        result.scatter_add_(2, before, share * (1 - fraction))
        return result.scatter_add_(2, before + 1, share * fraction)[..., :size]

    return weights


def _whole_pixels(scale: float, includes_end: bool) -> Weights:
    def weights(low: Tensor, high: Tensor, bins: int, size: int) -> Tensor:
        start, end = (((x * scale).abs() + 0.5).floor().copysign(x * scale) for x in (low, high))
        length = (end - start + includes_end).clamp(min=1)
        edges = start + low.new_tensor(range(bins + 1))[:, None] * length / bins
        pixels = torch.arange(size, device=low.device)
        inside = (pixels >= edges[:, :-1].floor()) & (pixels < edges[:, 1:].ceil())
        inside &= pixels < size - (not includes_end)
        return inside.double() / inside.sum(2, keepdim=True).clamp(min=1)

    return weights


def _rows_and_columns(input: Tensor, boxes: Tensor, bins: Pair, weights: Weights) -> list[Tensor]:
    x1, y1, x2, y2 = boxes.double()[:, 1:, None, None].unbind(1)
    return [weights(y1, y2, bins[0], input.shape[2]), weights(x1, x2, bins[1], input.shape[3])]


def _average(input: Tensor, boxes: Tensor, bins: Pair, weights: Weights, own: bool) -> Tensor:
    images = input[boxes[:, 0].long()].double()
    if own:
        images = images.unflatten(1, (input.shape[1] // (bins[0] * bins[1]), *bins))
    rows, columns = _rows_and_columns(input, boxes, bins, weights)
    return torch.einsum(f"kc{'ij' * own}hw,kih,kjw->kcij", images, rows, columns).to(input.dtype)


def roi_align(
    input: Tensor, boxes: Tensor, bins: Pair, scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    return _average(input, boxes, bins, _sampled(scale, sampling_ratio, aligned), own=False)


def ps_roi_align(
    input: Tensor, boxes: Tensor, bins: Pair, scale: float, sampling_ratio: int
) -> Tensor:
    return _average(input, boxes, bins, _sampled(scale, sampling_ratio, aligned=True), own=True)


def ps_roi_pool(input: Tensor, boxes: Tensor, bins: Pair, scale: float) -> Tensor:
    return _average(input, boxes, bins, _whole_pixels(scale, includes_end=False), own=True)


def roi_pool(input: Tensor, boxes: Tensor, bins: Pair, scale: float) -> tuple[Tensor, Tensor]:
    rows, columns = _rows_and_columns(input, boxes, bins, _whole_pixels(scale, includes_end=True))
    inside = torch.einsum("kih,kjw->kijhw", rows, columns).flatten(3)[:, None] > 0
    pixels = input[boxes[:, 0].long()].flatten(2)[:, :, None, None]
    best, where = pixels.where(inside & ~pixels.isnan(), -math.inf).max(4)
    return best.where(inside.any(4), 0), where.where(best > -math.inf, -1).int()


def roi_pool_values(input: Tensor, boxes: Tensor, bins: Pair, scale: float) -> Tensor:
    return roi_pool(input, boxes, bins, scale)[0]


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
    _, channels, height, width = input.shape
    kernel, size = weight.shape[2:], offset.shape[2:]
    offset_groups = offset.shape[1] // (2 * kernel.numel())
    moves = offset.double().nan_to_num(_FAR, _FAR, _FAR).unflatten(1, (offset_groups, *kernel, 2))
    images = input.double().flatten(2).unflatten(1, (offset_groups, channels // offset_groups))

    def neighbours(axis: int, tap: int, move: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
        """The pixel on either side, each with its weight."""
        grid = torch.arange(size[axis], device=input.device) * stride[axis] - padding[axis]
        at = ((grid if axis else grid[:, None]) + tap * dilation[axis] + move).flatten(2)[
            :, :, None
        ]
        before = at.detach().floor()
        return [
            (pixel.long().clamp(0, length - 1), share * (pixel >= 0) * (pixel < length))
            for pixel, share in ((before, before + 1 - at), (before + 1, at - before))
        ]

    output: Tensor = moves.new_zeros(len(input), len(weight), *size)
    for i, j in product(*map(range, kernel)):
        rows = neighbours(0, i, moves[:, :, i, j, 0], height)
        columns = neighbours(1, j, moves[:, :, i, j, 1], width)
        corners = [
            images.take_along_dim(y * width + x, 3) * (along_y * along_x)
            for (y, along_y), (x, along_x) in product(rows, columns)
        ]
        samples = torch.stack(corners).sum(0).unflatten(3, size)
        if mask is not None:
            samples = samples * mask.unflatten(1, (offset_groups, 1, *kernel))[:, :, :, i, j]
        filters = weight.double()[:, :, i, j, None, None]
        groups = channels // weight.shape[1]
        output = output + torch.conv2d(samples.flatten(1, 2), filters, groups=groups)
    return (output if bias is None else output + bias[:, None, None]).to(input.dtype)
