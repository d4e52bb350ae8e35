"""`torch.use_deterministic_algorithms`, for a kernel that is listed as nondeterministic."""

import warnings

import torch

from ..op import Op


def alert_nondeterministic(op: Op) -> None:
    if not torch.are_deterministic_algorithms_enabled():
        return
    message = (
        f"{op.name} does not have a deterministic implementation,"
        " but torch.use_deterministic_algorithms(True) is set"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)
