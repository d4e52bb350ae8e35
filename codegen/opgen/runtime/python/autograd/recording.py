"""`needs_grad` in the forward pass."""

import torch
from torch import Tensor

from ..errors import failure
from ..op import Op
from ..private.autograd import has_transform
from ..private.tangents import has_tangent, is_dual_level_open
from ..private.transforms import is_legacy_batched
from ..values import tensors_in
from .formulas import can_differentiate


def is_recorded(value: object) -> bool:
    """Whether any level is recording a derivative by it. Where that is hidden, it may be."""
    return any(map(_is_recorded, tensors_in(value)))


def _is_recorded(tensor: Tensor) -> bool:
    if not can_differentiate(tensor):
        return False
    if is_legacy_batched(tensor):
        return torch.is_grad_enabled() or is_dual_level_open()
    if torch.is_grad_enabled() and _requires_grad_at_any_level(tensor):
        return True
    return is_dual_level_open() and (has_transform() or has_tangent(tensor))


def _requires_grad_at_any_level(tensor: Tensor) -> bool:
    while not tensor.requires_grad:
        if (inner := torch.func.debug_unwrap(tensor, recurse=False)) is tensor:
            return False
        tensor = inner
    return True


def unprepared(op: Op, name: str) -> RuntimeError:
    why = f"the forward pass ran with needs_grad({name}) false, as a decomposed export does"
    cure = "To train an exported program, don't call run_decompositions()"
    return failure(op, f"there is no derivative for {name}, since {why}. {cure}")
