"""The values of `abi`. Projects carry a copy."""

from __future__ import annotations

from dataclasses import dataclass

OLDEST_TORCH = (2, 11)
TORCH_REQUIREMENT = "torch>={}.{}".format(*OLDEST_TORCH)
CPP_NAMESPACES = frozenset(["at", "c10", "opgen", "std", "torch"])  # that generated C++ names


@dataclass(frozen=True)
class Target:
    name: str
    cpp_header: str = ""  # of the C++ runtime, which each op's file includes
    has_fast_path: bool = False
    uses_stable_abi: bool = False  # of both torch and Python

    @property
    def has_binary(self) -> bool:
        return bool(self.cpp_header)


TARGETS = {
    "native": Target("native", "formula.h", has_fast_path=True),
    "stable": Target("stable", "entry.h", uses_stable_abi=True),
    "python": Target("python"),
}
