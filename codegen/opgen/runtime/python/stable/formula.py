"""What the formulas of `derivatives` and `tangents` are written with. It mirrors formula.h."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..call import Call
from ..values import tensors_in
from .description import Formula, StableOp


class Metadata:
    """All that is known of a tensor, short of its values."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self._strides = tensor.stride() if tensor.layout == torch.strided else ()

    def stride(self) -> Sequence[int]:
        return self._strides

    def numel(self) -> Any:
        count = 1
        for size in self.shape:
            count *= size
        return count

    def is_contiguous(self) -> bool:
        return torch.empty_strided(self.shape, self._strides, device="meta").is_contiguous()

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class Derivative(Call):
    """A call as a formula sees it. A seed is a result's gradient, or an input's tangent."""

    op: StableOp

    def __init__(
        self,
        op: StableOp,
        values: dict[str, Any],
        seeds: Mapping[str, Tensor | None],
        wanted: Collection[str],
    ) -> None:
        super().__init__(op, values)
        self.seeds = {name: seed for name, seed in seeds.items() if seed is not None}
        self.wanted = wanted
        self.stand_ins: Mapping[str, Metadata] = {}
        self.sums: dict[str, Tensor] = {}

    def run(self, formulas: Sequence[Formula]) -> dict[str, Tensor]:
        """A sum for every wanted target; zeros if all of its terms were left out."""
        for formula in formulas:
            if any(target in self.wanted for target in formula.targets):
                formula.run(self)
        absent = (name for name in self.wanted if name not in self.sums)
        return self.sums | {name: self.metadata(name).zeros() for name in absent}

    def metadata(self, name: str) -> Metadata:
        return self.stand_ins.get(name) or Metadata(self[name])

    def needs_grad(self, name: str) -> bool:
        return name in self.wanted

    def has_seed(self, name: str) -> bool:
        return name in self.seeds

    def seed(self, name: str) -> Tensor:
        if name in self.seeds:
            return self.seeds[name]
        if self.has(name):
            return self.metadata(name).zeros()
        # The seed of None adds nothing, whatever the shape of the other terms.
        return next(iter(self.seeds.values())).new_zeros(())

    def seed_or_none(self, name: str) -> Tensor | None:
        return self.seed(name) if self.has(name) else None

    def opaque(self, name: str) -> Any:
        """A non_differentiable result, marked so that a higher derivative through it raises."""
        if not self.has(name):
            return None
        inputs = [tensor for input in self.op.inputs for tensor in tensors_in(self.values[input])]
        why = f"{self.op.name}: a higher derivative would pass through {name}"
        mark = getattr(torch.ops, self.op.name.partition("::")[0])._opgen_opaque.default
        zero = mark(inputs, f"{why}, which is non_differentiable")
        return self[name] + zero.to(self[name].dtype)

    def aten(self, name: str) -> Any:
        """torch's own function where there is one, since it knows which overload is meant."""
        function = getattr(torch, name, None)
        return function if callable(function) else getattr(torch.ops.aten, name)

    def item(self, items: Any, index: int) -> Any:
        if isinstance(items, Tensor):
            self.fail("a formula indexes a tensor; use .select(0, i)")
        return super().item(items, index)

    def add(self, targets: Sequence[str], given: Any) -> None:
        terms = given if isinstance(given, list | tuple) else [given]
        if len(terms) != len(targets):
            self.fail(f"a formula for {len(targets)} tensors gave {len(terms)}")
        for target, term in zip(targets, terms, strict=True):
            if target in self.wanted:
                if not isinstance(term, Tensor):
                    self.fail(f"the formula for {target} gave {term}")
                self.sums[target] = self.sums[target] + term if target in self.sums else term
