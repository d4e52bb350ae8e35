"""The values of `abi`. Projects carry a copy."""

from __future__ import annotations

from dataclasses import dataclass

OLDEST_TORCH = (2, 11)
TORCH_REQUIREMENT = "torch>={}.{}".format(*OLDEST_TORCH)
STABLE_MACRO = ("TORCH_TARGET_VERSION", "0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH))
CUDA_MACROS = ("OPGEN_WITH_CUDA", "USE_CUDA")
CPP_NAMESPACES = frozenset(["at", "c10", "opgen", "std", "torch"])  # that generated C++ names


@dataclass(frozen=True)
class Target:
    name: str
    has_binary: bool = True
    has_fast_path: bool = False
    uses_stable_abi: bool = False  # of both torch and Python


TARGETS = {
    "native": Target("native", has_fast_path=True),
    "stable": Target("stable", uses_stable_abi=True),
    "python": Target("python", has_binary=False),
}
