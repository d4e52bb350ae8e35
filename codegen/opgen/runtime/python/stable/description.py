"""What the generated `_ops.py` adds to an op's description for this target."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..description import Op

if TYPE_CHECKING:
    from .formula import Derivative


@dataclass(frozen=True)
class Formula:
    targets: Sequence[str]
    run: Callable[[Derivative], None]
    tensors: Sequence[str] = ()
    shapes: Sequence[str] = ()
    dims: bool = False


@dataclass(frozen=True)
class StableOp(Op):
    schema: str = ""
    tags: Sequence[str] = ()
    always_has_tensor: bool = False
    cpp_kernels: Sequence[str] = ()
    casts: Mapping[str, str] = field(default_factory=dict)
    restored: Sequence[str] = ()
    restored_from: str = ""
    restored_unless_given: Sequence[str] = ()
    inputs: Sequence[str] = ()  # differentiable
    outputs: Sequence[str] = ()  # likewise
    derivatives: Sequence[Formula] = ()
    tangents: Sequence[Formula] = ()
    covered_by_tangents: Sequence[str] = ()
    has_opaque_results: bool = False
