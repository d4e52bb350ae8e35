"""What a kernel has as one of a device's several."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.model.rules import Condition

REFERENCE = "reference"  # the item of a list that runs the op's reference
USE_KERNELS = "use_kernels"  # the function of a package that overrides the choice


@dataclass(frozen=True)
class OwnBuild:
    """The CUDA files that are compiled for one kernel, and how."""

    archs: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # patterns
    nvcc_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    name: str
    conditions: tuple[Condition, ...] = ()  # from `dtypes`, `archs`, `when` and `instances`
    needs: tuple[str, ...] = ()  # Python modules
    own_build: OwnBuild | None = None
