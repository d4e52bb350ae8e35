"""Valid inputs. `opgen test` seeds torch, sets their device and dtype, and varies their sizes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Samples = Iterator[tuple[Any, ...]]

BINS = [2, 3]


def _corners(count: int, height: int, width: int) -> Tensor:
    """In twice the image's coordinates, and partly outside it. None is where a rounding turns."""
    extent = torch.tensor([width, height])
    first = ((torch.rand(count, 2) * 8 - 2) * extent).floor()
    sides = (torch.rand(count, 2) * 6 * extent).floor() + 4
    return (torch.cat([first, first + sides], dim=1) + torch.tensor([0.25, 0.25, 0.5, 0.5])) / 4


def _boxes(count: int, images: int, height: int, width: int) -> Tensor:
    last = min(images, 256) - 1  # bfloat16 has no odd number past that
    indices = last - torch.arange(count)[:, None] % (last + 1)
    return torch.cat([indices, _corners(count, height, width)], dim=1)


def nms(*, N: int = 70) -> Samples:
    for count, threshold in ((N, 0.3), (N, 0.65), (0, 0.3)):
        yield _corners(count, 8, 8), torch.rand(count), threshold


def batched_nms(*, N: int = 70) -> Samples:
    for boxes, scores, threshold in nms(N=N):
        yield boxes, scores, torch.randint(3, scores.shape), threshold


def roi_align(*, N: int = 2, C: int = 5, H: int = 4, W: int = 6, K: int = 3) -> Samples:
    yield torch.randn(N, C, H, W), _boxes(K, N, H, W), BINS, 0.5, 2, True
    yield torch.randn(N, C, H, W), _boxes(K, N, H, W), [1, 2], 0.5, -1, False
    yield torch.randn(N, C, H, W), _boxes(0, N, H, W), BINS, 0.5, 2, True


def roi_align_backward(*, C: int = 5, H: int = 4, W: int = 6, K: int = 3) -> Samples:
    for input, boxes, bins, *options in roi_align(C=C, H=H, W=W, K=K):
        yield torch.randn(len(boxes), C, *bins), boxes, len(input), H, W, *options


def roi_pool(*, N: int = 2, C: int = 5, H: int = 4, W: int = 6, K: int = 3) -> Samples:
    return (sample[:4] for sample in roi_align(N=N, C=C, H=H, W=W, K=K))


def roi_pool_gather(*, C: int = 5, K: int = 3) -> Samples:
    for input, boxes, bins, _ in roi_pool(C=C, K=K):
        yield input, boxes, torch.randint(-1, input[0, 0].numel(), (len(boxes), C, *bins)).int()


def roi_pool_backward(*, C: int = 5, K: int = 3) -> Samples:
    for input, boxes, argmax in roi_pool_gather(C=C, K=K):
        yield torch.randn(argmax.shape), boxes, argmax, len(input), *input.shape[2:]


def ps_roi_align(*, N: int = 2, C: int = 2, H: int = 4, W: int = 6, K: int = 3) -> Samples:
    """`C` counts the channels of one bin."""
    for _, boxes, bins, *options, _ in roi_align(N=N, C=1, H=H, W=W, K=K):
        yield torch.randn(N, C * bins[0] * bins[1], H, W), boxes, bins, *options


def ps_roi_align_backward(*, C: int = 2, K: int = 3) -> Samples:
    for input, boxes, bins, *options in ps_roi_align(C=C, K=K):
        yield torch.randn(len(boxes), C, *bins), boxes, len(input), *input.shape[2:], *options


def ps_roi_pool(*, N: int = 2, C: int = 2, H: int = 4, W: int = 6, K: int = 3) -> Samples:
    return (sample[:-1] for sample in ps_roi_align(N=N, C=C, H=H, W=W, K=K))


def ps_roi_pool_backward(*, C: int = 2, K: int = 3) -> Samples:
    return (sample[:-1] for sample in ps_roi_align_backward(C=C, K=K))


def deform_conv2d(*, N: int = 2, CG: int = 2, O: int = 2, OH: int = 2, OW: int = 3) -> Samples:  # noqa: E741
    for images, groups, offset_groups, is_full in (
        (N, 2, 1, True),
        (N, 1, 2, False),
        (0, 1, 1, True),
    ):
        channels, filters, taps = 2 * CG, O + O % groups, offset_groups * 2 * 3
        # Away from whole pixels, where the op has a kink.
        offset = torch.randint(-2, 2, (images, 2 * taps, OH, OW)) + 0.25
        offset += torch.rand(offset.shape) / 2
        bias = torch.randn(filters) if is_full else None
        mask = torch.rand(images, taps, OH, OW) if is_full else None
        weight = torch.randn(filters, channels // groups, 2, 3)
        # Strides, paddings and dilations, with the image size that they need.
        geometry = ([2, 1], [1, 0], [2, 1]) if is_full else ([1, 2], [0, 1], [1, 2])
        size = (2 * OH - 1, OW + 2) if is_full else (OH + 1, 2 * OW + 1)
        yield torch.randn(images, channels, *size), offset, weight, bias, *geometry, mask


def _like(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else torch.randn_like(tensor)


def deform_conv2d_backward(*, CG: int = 2, OW: int = 3) -> Samples:
    for input, offset, weight, bias, *geometry, mask in deform_conv2d(CG=CG, OW=OW):
        d_output = torch.randn(len(input), len(weight), *offset.shape[2:])
        yield d_output, input, offset, weight, mask, *geometry, [True, True, bias is not None, True]


def deform_conv2d_jvp() -> Samples:
    for input, offset, weight, bias, *geometry, mask in deform_conv2d():
        tensors = (input, offset, weight, mask)
        yield *tensors, *geometry, *map(_like, (*tensors, bias))


def deform_conv2d_backward_jvp() -> Samples:
    for *arguments, _ in deform_conv2d_backward():
        yield *arguments, *map(_like, (*arguments[1:5], arguments[0]))
