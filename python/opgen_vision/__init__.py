"""Detection ops that take what those of `torchvision.ops` take."""

from ._generated import deform_conv2d, nms
from ._modules import DeformConv2d, PSRoIAlign, PSRoIPool, RoIAlign, RoIPool
from ._pooling import ps_roi_align, ps_roi_pool, roi_align, roi_pool
from ._suppression import batched_nms

__all__ = [
    "DeformConv2d",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "batched_nms",
    "deform_conv2d",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
]
