"""The ops as modules."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from ._generated import deform_conv2d
from ._pooling import Boxes, ps_roi_align, ps_roi_pool, roi_align, roi_pool

Size = int | Sequence[int]

# An fx graph then holds one call for a module, and can be scripted.
torch.fx.wrap("deform_conv2d")
torch.fx.wrap("ps_roi_align")
torch.fx.wrap("ps_roi_pool")
torch.fx.wrap("roi_align")
torch.fx.wrap("roi_pool")


class _Pooling(nn.Module):
    spatial_scale: float  # TorchScript then converts an int

    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class RoIAlign(_Pooling):
    """See `roi_align`."""

    def __init__(
        self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


class RoIPool(_Pooling):
    """See `roi_pool`."""

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_Pooling):
    """See `ps_roi_align`."""

    def __init__(self, output_size: Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(_Pooling):
    """See `ps_roi_pool`."""

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


class DeformConv2d(nn.Module):
    """See `deform_conv2d`. The arguments and parameters are those of `nn.Conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups ({groups}) must divide in_channels ({in_channels})"
                f" and out_channels ({out_channels})"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _pair(kernel_size)
        self.stride = _pair(stride)
        self.padding = _pair(padding)
        self.dilation = _pair(dilation)
        self.groups = groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        unshown = {"padding": (0, 0), "dilation": (1, 1), "groups": 1, "bias": True}
        options = {name: getattr(self, name) for name in ("kernel_size", "stride", *unshown)}
        options["bias"] = self.bias is not None
        shown = [f"{name}={value}" for name, value in options.items() if value != unshown.get(name)]
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown])


def _pair(size: Size) -> tuple[int, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size, size)
