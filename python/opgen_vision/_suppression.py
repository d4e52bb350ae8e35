"""`batched_nms`, which takes placeholders where there are no boxes."""

import torch
from torch import Tensor

from . import _generated


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Like `nms`, but only boxes with equal `idxs` compete.

    Args:
        boxes: [N, 4], as (x1, y1, x2, y2). If it is empty, the other arguments may be None.
        scores: [N].
        idxs: [N], the class of each box.
        iou_threshold: The overlap with a kept box above which a box is dropped.

    Returns:
        The indices of the kept boxes, best first.
    """
    return _batched_nms(boxes, scores, idxs, iou_threshold)


@torch.fx.wrap
def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    suits_op = _is_floating(boxes, 2) and _is_floating(scores, 1) and idxs is not None
    # The count comes last: a compiled graph can't branch on one that depends on data.
    if not suits_op and boxes.numel() == 0:
        return torch.empty(0, dtype=torch.int64, device=boxes.device)
    return _generated.batched_nms(boxes, scores, idxs, iou_threshold)


def _is_floating(tensor: Tensor | None, dims: int) -> bool:
    return tensor is not None and tensor.dim() == dims and tensor.is_floating_point()
