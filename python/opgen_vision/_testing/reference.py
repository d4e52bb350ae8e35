"""The ops' definitions, in slow and plain torch."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

Pair = Sequence[int]
# From a box's two ends on an axis, a number of bins and a size, to a [bins, size] matrix.
Weights = Callable[[float, float, int, int], Tensor]


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    sides = boxes[:, None, 2:].minimum(boxes[:, 2:]) - boxes[:, None, :2].maximum(boxes[:, :2])
    shared = sides.clamp(min=0).prod(2)
    overlaps = (shared / (areas[:, None] + areas - shared)).double()
    suppresses = (overlaps > iou_threshold) & (idxs[:, None] == idxs)
    keep: list[int] = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not suppresses[keep, index].any():
            keep.append(index)
    return torch.tensor(keep, dtype=torch.int64, device=boxes.device)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold)


def _sampled(scale: float, sampling_ratio: int, aligned: bool) -> Weights:
    def weights(low: float, high: float, bins: int, size: int) -> Tensor:
        length = (high - low) * scale if aligned else max((high - low) * scale, 1)
        samples = sampling_ratio if sampling_ratio > 0 else max(math.ceil(length / bins), 0)
        steps = (torch.arange(bins * samples, dtype=torch.float64) + 0.5) / (bins * samples)
        at = (low * scale - 0.5 * aligned + length * steps).view(bins, samples, 1)
        tents = (1 - (at.clamp(0, size - 1) - torch.arange(size)).abs()).clamp(min=0)
        return (tents * ((at >= -1) & (at <= size))).sum(1) / max(samples, 1)

    return weights


def _whole_pixels(scale: float, includes_end: bool) -> Weights:
    def weights(low: float, high: float, bins: int, size: int) -> Tensor:
        start, end = (math.copysign(int(abs(x * scale) + 0.5), x) for x in (low, high))
        edges = torch.arange(bins + 1)[:, None] * max(end - start + includes_end, 1) / bins + start
        pixels = torch.arange(size)
        inside = (pixels >= edges[:-1].floor()) & (pixels < edges[1:].ceil())
        inside &= pixels < size - (not includes_end)
        return inside.double() / inside.sum(1, keepdim=True).clamp(min=1)

    return weights


def _bin_weights(input: Tensor, boxes: Tensor, bins: Pair, weights: Weights) -> Tensor:
    """[K, bins y, bins x, H, W]"""
    result = torch.zeros(len(boxes), *bins, *input.shape[2:], dtype=torch.float64)
    for index, (_, x1, y1, x2, y2) in enumerate(boxes.tolist()):
        rows = weights(y1, y2, bins[0], input.shape[2])
        result[index] = torch.einsum("ih,jw->ijhw", rows, weights(x1, x2, bins[1], input.shape[3]))
    return result.to(input.device)


def _average(input: Tensor, boxes: Tensor, bins: Pair, weights: Weights, own: bool) -> Tensor:
    images = input.double()[boxes[:, 0].long()]
    if own:
        images = images.unflatten(1, (input.shape[1] // (bins[0] * bins[1]), *bins))
    equation = f"kc{'ij' * own}hw,kijhw->kcij"
    return torch.einsum(equation, images, _bin_weights(input, boxes, bins, weights)).to(input.dtype)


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
    weights = _bin_weights(input, boxes, bins, _whole_pixels(scale, includes_end=True))
    inside = weights.flatten(3)[:, None] > 0
    pixels = input[boxes[:, 0].long()].flatten(2)[:, :, None, None]
    best, where = pixels.where(inside, -math.inf).max(4)
    return best.where(inside.any(4), 0), where.where(inside.any(4), -1).int()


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
    moves = offset.double().unflatten(1, (offset_groups, *kernel, 2))
    images = input.double().unflatten(1, (offset_groups, channels // offset_groups))

    def tents(axis: int, tap: int, move: Tensor, length: int) -> Tensor:
        grid = torch.arange(size[axis], device=input.device) * stride[axis] - padding[axis]
        at = (grid if axis else grid[:, None]) + tap * dilation[axis] + move
        return (1 - (at[..., None] - torch.arange(length, device=input.device)).abs()).clamp(min=0)

    output: Tensor = moves.new_zeros(len(input), len(weight), *size)
    for i, j in product(*map(range, kernel)):
        rows = tents(0, i, moves[:, :, i, j, 0], height)
        columns = tents(1, j, moves[:, :, i, j, 1], width)
        samples = torch.einsum("ngchw,ngyxh,ngyxw->ngcyx", images, rows, columns)
        if mask is not None:
            samples = samples * mask.unflatten(1, (offset_groups, 1, *kernel))[:, :, :, i, j]
        filters = weight.double()[:, :, i, j, None, None]
        groups = channels // weight.shape[1]
        output = output + torch.conv2d(samples.flatten(1, 2), filters, groups=groups)
    return (output if bias is None else output + bias[:, None, None]).to(input.dtype)
