"""Which device a drawn tensor will be on. While it is drawn, it is on the meta device."""

from __future__ import annotations

from typing import Any

import torch

from opgen.model.project import Op
from opgen.verify.sampling.plan import Plan


class _ForCpu(torch.Tensor):
    is_cpu = True


class _ForCuda(torch.Tensor):
    is_cuda = True


_STAND_INS: dict[str, Any] = {"cpu": _ForCpu, "cuda": _ForCuda}


def placed(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """The same tensor, with the answers to `is_cpu` and `is_cuda` that the real one will give."""
    stand_in: torch.Tensor = tensor.as_subclass(_STAND_INS.get(device, torch.Tensor))
    return stand_in


def stays_on_host(op: Op, name: str, plan: Plan) -> bool:
    """Where a list or a length may stay on the host, it does in every other sample."""
    return name in op.rules.host_ok and plan.seed % 2 == 0
