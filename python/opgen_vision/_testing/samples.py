"""Small valid inputs. `opgen test` seeds the generator, and sets their device and dtype."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Samples = Iterator[tuple[Any, ...]]

N, H, W = 2, 4, 5
BINS = [2, 3]


def _corners(count: int) -> Tensor:
    """In twice the image's coordinates, partly outside it. Quarters are exact in every dtype."""
    first = torch.randint(-6, 24, (count, 2))
    return torch.cat([first, first + torch.randint(4, 24, (count, 2))], dim=1) / 4


def _boxes(count: int) -> Tensor:
    return torch.cat([torch.arange(count)[:, None] % N, _corners(count)], dim=1)


def _features(channels: int) -> Tensor:
    """All different, so that no maximum is a tie."""
    planes = [torch.randperm(H * W).view(H, W) / 8 - 1 for _ in range(N * channels)]
    return torch.stack(planes).view(N, channels, H, W)


def nms() -> Samples:
    for count in (70, 0):
        yield _corners(count), torch.rand(count), 0.3


def batched_nms() -> Samples:
    for boxes, scores, threshold in nms():
        yield boxes, scores, torch.randint(3, scores.shape), threshold


def roi_align() -> Samples:
    yield _features(2), _boxes(3), BINS, 0.5, 2, True
    yield _features(5), _boxes(2), [1, 2], 0.5, -1, False
    yield _features(2), _boxes(0), BINS, 0.5, 2, True


def roi_align_backward() -> Samples:
    for input, boxes, bins, *options in roi_align():
        yield torch.randn(len(boxes), input.shape[1], *bins), boxes, N, H, W, *options


def roi_pool() -> Samples:
    for input, boxes, bins, scale, *_ in roi_align():
        yield input, boxes, bins, scale


def roi_pool_gather() -> Samples:
    for input, boxes, bins, _ in roi_pool():
        yield input, boxes, torch.randint(-1, H * W, (len(boxes), input.shape[1], *bins)).int()


def roi_pool_backward() -> Samples:
    for _, boxes, argmax in roi_pool_gather():
        yield torch.randn(argmax.shape), boxes, argmax, N, H, W


def ps_roi_align() -> Samples:
    yield _features(6), _boxes(3), BINS, 0.5, 2
    yield _features(8), _boxes(2), [1, 2], 0.5, -1
    yield _features(6), _boxes(0), BINS, 0.5, 2


def ps_roi_align_backward() -> Samples:
    for input, boxes, bins, *options in ps_roi_align():
        channels = input.shape[1] // (bins[0] * bins[1])
        yield torch.randn(len(boxes), channels, *bins), boxes, N, H, W, *options


def ps_roi_pool() -> Samples:
    return (sample[:-1] for sample in ps_roi_align())


def ps_roi_pool_backward() -> Samples:
    return (sample[:-1] for sample in ps_roi_align_backward())


def deform_conv2d() -> Samples:
    for images, groups, offset_groups, is_full in (
        (2, 2, 1, True),
        (1, 1, 2, False),
        (0, 1, 1, True),
    ):
        taps = offset_groups * 2 * 3
        # Away from whole pixels, where the op has a kink.
        offset = torch.randint(-2, 2, (images, 2 * taps, 2, 2)) + 0.25
        offset += torch.rand(offset.shape) / 2
        bias = torch.randn(2) if is_full else None
        mask = torch.rand(images, taps, 2, 2) if is_full else None
        weight = torch.randn(2, 4 // groups, 2, 3)
        yield torch.randn(images, 4, 3, 4), offset, weight, bias, [2, 1], [1, 0], [2, 1], mask


def _like(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else torch.randn_like(tensor)


def deform_conv2d_backward() -> Samples:
    for input, offset, weight, bias, *geometry, mask in deform_conv2d():
        d_output = torch.randn(len(input), len(weight), *offset.shape[2:])
        yield d_output, input, offset, weight, mask, *geometry, [True, True, bias is not None, True]


def deform_conv2d_jvp() -> Samples:
    for input, offset, weight, bias, *geometry, mask in deform_conv2d():
        tensors = (input, offset, weight, mask)
        yield *tensors, *geometry, *map(_like, (*tensors, bias))


def deform_conv2d_backward_jvp() -> Samples:
    for *arguments, _ in deform_conv2d_backward():
        yield *arguments, *map(_like, (*arguments[1:5], arguments[0]))
