"""The tangents of deform_conv2d and of its backward, in plain torch.

Autograd sees through these, which gives every higher derivative without another kernel. The op is
`weight @ (mask * sample(input, offset))`, and all that follows is the product rule.

Columns are [N, offset group, channel of that group, tap * output pixel].
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Pair = Sequence[int]


class _Taps:
    """Where each tap samples. Quantities of the four corners have a first dim of 4."""

    def __init__(
        self, input: Tensor, offset: Tensor, weight: Tensor, stride: Pair, pad: Pair, dilation: Pair
    ) -> None:
        self.dtype = torch.promote_types(input.dtype, torch.float32)
        # Tracing takes minutes to simplify these reshapes unless all sizes but the batch are fixed.
        self.images = input.shape[0]
        self.channels, height, width = map(int, input.shape[1:])
        self.filters, self.group_channels, *kernel = map(int, weight.shape)
        offset_channels, *self.output_size = map(int, offset.shape[1:])
        self.input_shape = (self.images, self.channels, height, width)
        self.kernel_size = kernel[0] * kernel[1]
        self.plane = self.output_size[0] * self.output_size[1]
        self.groups = self.channels // self.group_channels
        self.offset_groups = offset_channels // (2 * self.kernel_size)

        def grid(axis: int) -> Tensor:
            taps = torch.arange(kernel[axis], device=input.device) * dilation[axis] - pad[axis]
            pixels = torch.arange(self.output_size[axis], device=input.device) * stride[axis]
            positions = taps[:, None] + pixels
            spread = positions[None, :, None, :] if axis else positions[:, None, :, None]
            return spread.expand(*kernel, *self.output_size).flatten()

        y, x = (grid(axis) + move for axis, move in enumerate(self.split(offset)))
        is_near = (y >= -1) & (y < height) & (x >= -1) & (x < width)
        y, x = y.where(is_near, -2), x.where(is_near, -2)
        top, left = y.detach().floor(), x.detach().floor()
        corner = torch.arange(4, device=input.device).view(4, 1, 1, 1, 1)
        is_below, is_right = corner // 2, corner % 2
        rows, columns = top.long() + is_below, left.long() + is_right
        self.is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        self.pixels = (rows * width + columns).where(self.is_inside, 0)

        sign_y, sign_x = 2 * is_below - 1, 2 * is_right - 1
        along_y = 1 - is_below + sign_y * (y - top)
        along_x = 1 - is_right + sign_x * (x - left)
        self.weights = along_y * along_x
        self.slopes = (sign_y * along_x, sign_x * along_y)
        self.twist = sign_y * sign_x

    def wide(self, tensor: Tensor | None, like: Tensor) -> Tensor:
        return (torch.zeros_like(like) if tensor is None else tensor).to(self.dtype)

    def per_tap(self, tensor: Tensor) -> Tensor:
        shape = (self.images, self.offset_groups, 1, self.kernel_size * self.plane)
        return tensor.to(self.dtype).reshape(shape)

    def split(self, offset: Tensor) -> list[Tensor]:
        pairs = offset.unflatten(1, (self.offset_groups * self.kernel_size, 2))
        return [self.per_tap(axis) for axis in pairs.unbind(2)]

    def like_mask(self, per_tap: Tensor) -> Tensor:
        taps = self.offset_groups * self.kernel_size
        return per_tap.reshape(self.images, taps, *self.output_size)

    def corners(self, image: Tensor) -> Tensor:
        planes = image.to(self.dtype).flatten(2).unflatten(1, (self.offset_groups, -1))
        index = self.pixels.expand(-1, -1, -1, planes.shape[2], -1)
        return torch.gather(planes.expand(4, *planes.shape), 4, index).where(self.is_inside, 0)

    def scatter(self, corners: Tensor) -> Tensor:
        """The transpose of `corners`."""
        planes = corners.new_zeros(*corners.shape[:4], self.input_shape[2] * self.input_shape[3])
        index = self.pixels.expand(corners.shape)
        sums = planes.scatter_add(4, index, corners.where(self.is_inside, 0)).sum(0)
        return sums.reshape(self.input_shape)

    def by_group(self, columns: Tensor) -> Tensor:
        depth = self.group_channels * self.kernel_size
        return columns.reshape(self.images, self.groups, depth, self.plane)

    def matrices(self, weight: Tensor) -> Tensor:
        return torch.unflatten(weight.flatten(1), 0, (self.groups, self.filters // self.groups))

    def rows(self, d_output: Tensor) -> Tensor:
        return torch.unflatten(d_output.flatten(2), 1, (self.groups, self.filters // self.groups))


class _Columns:
    """The sampled columns, with their tangent."""

    def __init__(
        self,
        taps: _Taps,
        primals: tuple[Tensor, Tensor, Tensor | None],
        tangents: tuple[Tensor | None, Tensor | None, Tensor | None],
    ) -> None:
        (input, offset, mask), (input_t, offset_t, mask_t) = primals, tangents
        self.moves = taps.split(taps.wide(offset_t, offset))
        self.mask = 1.0 if mask is None else taps.per_tap(mask)
        self.mask_t = 0.0 if mask_t is None else taps.per_tap(mask_t)
        self.weights_t = self.moves[0] * taps.slopes[0] + self.moves[1] * taps.slopes[1]
        self.corners, self.corners_t = taps.corners(input), taps.corners(taps.wide(input_t, input))
        self.samples, self.samples_t = self.blend(taps.weights, self.weights_t)
        self.value = taps.by_group(self.mask * self.samples)
        self.tangent = taps.by_group(self.mask_t * self.samples + self.mask * self.samples_t)

    def blend(self, weights: Tensor, weights_t: Tensor) -> tuple[Tensor, Tensor]:
        tangent = weights_t * self.corners + weights * self.corners_t
        return (weights * self.corners).sum(0), tangent.sum(0)


def forward_jvp(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    input_t: Tensor | None,
    offset_t: Tensor | None,
    weight_t: Tensor | None,
    mask_t: Tensor | None,
    bias_t: Tensor | None,
) -> Tensor:
    taps = _Taps(input, offset, weight, stride, padding, dilation)
    columns = _Columns(taps, (input, offset, mask), (input_t, offset_t, mask_t))
    filters, filters_t = (taps.matrices(taps.wide(w, weight)) for w in (weight, weight_t))
    tangent = filters @ columns.tangent + filters_t @ columns.value
    tangent = tangent.reshape(taps.images, taps.filters, *taps.output_size)
    return (tangent if bias_t is None else tangent + bias_t[:, None, None]).to(input.dtype)


def backward_jvp(
    d_output: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    input_t: Tensor | None,
    offset_t: Tensor | None,
    weight_t: Tensor | None,
    mask_t: Tensor | None,
    d_output_t: Tensor | None,
) -> tuple[Tensor, ...]:
    """The tangents of the gradients for input, offset, weight and mask."""
    taps = _Taps(input, offset, weight, stride, padding, dilation)
    columns = _Columns(taps, (input, offset, mask), (input_t, offset_t, mask_t))
    filters, filters_t = (taps.matrices(taps.wide(w, weight)) for w in (weight, weight_t))
    rows, rows_t = (taps.rows(taps.wide(d, d_output)) for d in (d_output, d_output_t))

    d_columns = (filters.mT @ rows).reshape(columns.samples.shape)
    d_columns_t = (filters_t.mT @ rows + filters.mT @ rows_t).reshape(columns.samples.shape)
    d_samples = columns.mask * d_columns
    d_samples_t = columns.mask_t * d_columns + columns.mask * d_columns_t

    d_moves_t = []
    for slope, other_move in zip(taps.slopes, reversed(columns.moves), strict=True):
        rise, rise_t = columns.blend(slope, other_move * taps.twist)
        d_moves_t.append(taps.like_mask((d_samples_t * rise + d_samples * rise_t).sum(2)))
    tangents = (
        taps.scatter(taps.weights * d_samples_t + columns.weights_t * d_samples),
        torch.stack(d_moves_t, dim=2).flatten(1, 2),
        (rows_t @ columns.value.mT + rows @ columns.tangent.mT).sum(0).reshape(weight.shape),
        taps.like_mask((d_columns_t * columns.samples + d_columns * columns.samples_t).sum(2)),
    )
    return tuple(tangent.to(input.dtype) for tangent in tangents)
