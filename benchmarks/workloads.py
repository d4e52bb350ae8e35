"""The inputs of the kernel benchmarks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

OPS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d", "nms")


@dataclass(frozen=True)
class Work:
    op: str
    tensors: dict[str, torch.Tensor]
    options: dict[str, Any]

    @property
    def device(self) -> str:
        return next(iter(self.tensors.values())).device.type

    def forward(self, library: Any) -> Callable[[], torch.Tensor]:
        function = getattr(library, self.op)
        return lambda: function(**self.tensors, **self.options)

    def backward(self, library: Any) -> Callable[[], object]:
        work = self.changed(lambda tensor: tensor.detach().requires_grad_())
        output = work.forward(library)()
        leaves = [tensor for tensor in work.tensors.values() if tensor.requires_grad]
        seed = torch.randn_like(output)
        return lambda: torch.autograd.grad(output, leaves, seed, retain_graph=True)

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Work:
        """Boxes stay as they are."""
        tensors = {name: t if name == "boxes" else change(t) for name, t in self.tensors.items()}
        return replace(self, tensors=tensors)


def random_boxes(count: int, images: int, largest: int = 192) -> torch.Tensor:
    sides = 32 + (largest - 32) * torch.rand(count, 2)
    corners = torch.rand(count, 2) * (torch.tensor([1344, 800]) - sides)
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + sides], dim=1)


def work(op: str, device: str, boxes: int | None = None, is_nearby: bool = False) -> Work:
    """The standard work, or another shape near it."""
    torch.manual_seed(0)
    options: dict[str, Any]
    if op == "nms":
        corners = random_boxes(boxes or (6000 if is_nearby else 10_000), 1)[:, 1:].contiguous()
        tensors = {"boxes": corners, "scores": torch.rand(len(corners))}
        options = {"iou_threshold": 0.7 if is_nearby else 0.5}
    elif op == "deform_conv2d":
        images, channels, *size = (3, 90, 45, 61) if is_nearby else (2, 128, 50, 84)
        tensors = {
            "input": torch.randn(images, channels, *size),
            "offset": torch.randn(images, 18, *size),
            "weight": torch.randn(channels, channels, 3, 3),
            "mask": torch.rand(images, 9, *size),
        }
        options = {"padding": 1}
    else:
        if op.startswith("ps_"):
            shape, count, scale = (2, 750, 50, 84) if is_nearby else (1, 1029, 50, 84), 300, 1 / 16
        else:
            shape, count, scale = (
                (3, 200, 100, 168) if is_nearby else (2, 256, 100, 168),
                1000,
                1 / 8,
            )
        rois = random_boxes(boxes or count, shape[0], largest=32 if boxes == 1 else 192)
        tensors = {"input": torch.randn(shape), "boxes": rois}
        options = {"output_size": 5 if is_nearby else 7, "spatial_scale": scale}
        options |= {"sampling_ratio": -1 if is_nearby else 2} if "align" in op else {}
        options |= {"aligned": True} if op == "roi_align" else {}
    return Work(op, {name: tensor.to(device) for name, tensor in tensors.items()}, options)
