"""What the generated `_ops.py` adds to an op's description for this target."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

from ..description import Op

if TYPE_CHECKING:
    from .formula import Derivative

Uses = tuple[Sequence[str], Sequence[str], bool]  # tensors, shapes, and whether dims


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
    has_tensor_lists: bool = False
    _uses: dict[object, Uses] = field(default_factory=dict)

    @cached_property
    def mutates(self) -> bool:
        return any(parameter.is_mutated for parameter in self.arguments)

    @cached_property
    def tensor_names(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.holds_tensors]

    def uses(self, inputs: Sequence[str], needs_input_grad: tuple[bool, ...]) -> Uses:
        if (key := (inputs, needs_input_grad)) not in self._uses:
            needed = set(compress(inputs, needs_input_grad[1:]))
            formulas = [f for f in self.derivatives if needed.intersection(f.targets)]
            self._uses[key] = (
                tuple(dict.fromkeys(name for formula in formulas for name in formula.tensors)),
                tuple(dict.fromkeys(name for formula in formulas for name in formula.shapes)),
                any(formula.dims for formula in formulas),
            )
        return self._uses[key]
