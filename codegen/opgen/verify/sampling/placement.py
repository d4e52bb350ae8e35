"""Where a drawn tensor will be, and with which strides. While it is drawn, it is a meta tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from opgen.model.project import Op
from opgen.verify.sampling.plan import Plan


class _ForCpu(torch.Tensor):
    is_cpu = True


class _ForCuda(torch.Tensor):
    is_cuda = True


_STAND_INS: dict[str, Any] = {"cpu": _ForCpu, "cuda": _ForCuda}


def _spread(tensor: torch.Tensor, step: int = 1, padding: int = 0) -> torch.Tensor:
    if not tensor.dim():
        return tensor
    width = tensor.shape[-1] * step
    return tensor.new_empty([*tensor.shape[:-1], width + padding])[..., :width:step]


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


# For a kernel whose conditions ask for strides.
LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "contiguous": lambda tensor: tensor,
    "transposed": _transposed,
    "padded rows": partial(_spread, padding=8),
    "gaps": partial(_spread, step=2),
}


def with_strides_of(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if model.is_contiguous():
        return tensor
    room = tensor.new_zeros(model.untyped_storage().nbytes() // model.itemsize)
    return room.as_strided(model.shape, model.stride()).copy_(tensor)


def placed(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """The same tensor, with the answers to `is_cpu` and `is_cuda` that the real one will give."""
    stand_in: torch.Tensor = tensor.as_subclass(_STAND_INS.get(device, torch.Tensor))
    return stand_in


def stays_on_host(op: Op, name: str, plan: Plan) -> bool:
    """Where a list or a length may stay on the host, it does in every other sample."""
    return name in op.rules.host_ok and plan.seed % 2 == 0
