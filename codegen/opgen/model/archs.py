"""CUDA architectures, as TORCH_CUDA_ARCH_LIST writes them. Projects carry a copy."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    number: int  # 90 for 9.0
    suffix: str  # "a" for that GPU alone, or "f" for its family
    has_ptx: bool

    @classmethod
    def parse(cls, text: str) -> Architecture | None:
        parts = re.fullmatch(r"([1-9]\d?)\.(\d)([af]?)(\+PTX)?", text, re.ASCII)
        return cls(int(parts[1] + parts[2]), parts[3], bool(parts[4])) if parts else None

    @property
    def last(self) -> int | None:
        """The latest capability that runs its code, or None if every later one does."""
        if self.suffix == "a":
            return self.number
        return None if self.has_ptx and not self.suffix else self.number // 10 * 10 + 9

    def runs_on(self, capability: int) -> bool:
        return self.number <= capability <= (self.last or capability)
