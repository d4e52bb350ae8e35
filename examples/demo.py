"""Two of the reference ops, under CPU bfloat16 autocast."""

import torch

import opgen_vision

torch.manual_seed(0)
backbone = torch.nn.Conv2d(3, 8, kernel_size=8, stride=8)
boxes = torch.tensor([[8.0, 8, 40, 40], [10, 10, 42, 42], [30, 20, 60, 60]])

with torch.autocast("cpu", dtype=torch.bfloat16):
    features = backbone(torch.rand(1, 3, 64, 64))
    keep = opgen_vision.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), iou_threshold=0.5)
    pooled = opgen_vision.roi_align(features, [boxes[keep]], output_size=2, spatial_scale=1 / 8)

print(f"nms kept boxes {keep.tolist()}")
print(f"roi_align gave {pooled.dtype} {list(pooled.shape)}")
