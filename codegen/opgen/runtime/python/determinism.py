"""For a kernel that is listed under `nondeterministic`."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Nondeterministic:
    op_name: str
    keys: Collection[str]

    def __contains__(self, key: str) -> bool:
        return key in self.keys

    def alert(self) -> None:
        if not torch.are_deterministic_algorithms_enabled():
            return
        message = (
            f"{self.op_name} does not have a deterministic implementation,"
            " but torch.use_deterministic_algorithms(True) is set"
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
