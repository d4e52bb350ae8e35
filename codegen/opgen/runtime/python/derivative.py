"""What the formulas of `derivatives` and `tangents` are written with."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import private
from .call import Call
from .description import Formula, Op


class Metadata:
    """All that is known of a tensor, short of its values."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self._strides = tensor.stride() if tensor.layout == torch.strided else ()

    def stride(self) -> Sequence[int]:
        return self._strides

    def numel(self) -> Any:
        return math.prod(self.shape)

    def is_contiguous(self) -> bool:
        return torch.empty_strided(self.shape, self._strides, device="meta").is_contiguous()

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class Derivative(Call):
    """A call as a formula sees it. What is incoming is a gradient, or else a tangent."""

    def __init__(
        self,
        op: Op,
        values: dict[str, Any],
        bound: dict[str, Any],
        shapes: Mapping[str, Metadata],
        incoming: Mapping[str, Tensor],
        wanted: Collection[str],
    ) -> None:
        self.op, self.values, self.bound, self.shapes = op, values, bound, shapes
        self.given, self.wanted = incoming, wanted
        self.sums: dict[str, Tensor] = {}

    def derive(self, formulas: Sequence[Formula]) -> dict[str, Tensor]:
        """A sum for every wanted target; zeros if all of its terms were left out."""
        with private.without_autocast():
            self.run(*[formula.run for formula in formulas])
        for name in self.wanted:
            if name not in self.sums:
                self.sums[name] = self.metadata(name).zeros()
        return self.sums

    def metadata(self, name: str) -> Metadata:
        return self.shapes.get(name) or Metadata(self[name])

    def needs_grad(self, name: str) -> bool:
        return name in self.wanted

    def has_incoming(self, name: str) -> bool:
        return name in self.given

    def incoming(self, name: str) -> Tensor:
        if name in self.given:
            return self.given[name]
        if self.has(name):
            return self.metadata(name).zeros()
        # That of None adds nothing, whatever the shape of the other terms.
        return next(iter(self.given.values())).new_zeros(())

    def incoming_or_none(self, name: str) -> Tensor | None:
        return self.incoming(name) if self.has(name) else None

    def item(self, items: Any, index: int) -> Any:
        return items[index] if isinstance(items, Tensor) else super().item(items, index)

    def add(self, targets: Sequence[str], given: Any) -> None:
        terms = given if isinstance(given, list | tuple) else [given]
        if len(terms) != len(targets):
            self.fail(f"a formula for {len(targets)} tensors gave {len(terms)}")
        for target, term in zip(targets, terms, strict=True):
            if target in self.wanted:
                if not isinstance(term, Tensor):
                    self.fail(f"the formula for {target} gave {term}")
                self.sums[target] = self.sums[target] + term if target in self.sums else term
