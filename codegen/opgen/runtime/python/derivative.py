"""What the formulas of `derivatives` and `tangents` are written with."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import private
from .call import Call
from .description import Formula, Op, Step
from .values import LISTS, by_label, equal, is_known, name_of, show


def not_implemented(op: Op, what: str) -> NotImplementedError:
    return missing(f"{op.name}: the {what} is not implemented")


def missing(message: str) -> NotImplementedError:
    """Marked, since a fallback may stand in for it, but never for a kernel's own error."""
    vars(error := NotImplementedError(message))["is_missing_derivative"] = True
    return error


def can_differentiate(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Needs:
    """What it takes to compute the derivatives for some labels, such as `w` or `xs[2]`."""

    def __init__(self, wanted: list[str], formulas: Sequence[Formula]) -> None:
        self.wanted, names = dict.fromkeys(wanted), dict.fromkeys(map(name_of, wanted))
        chosen = [formula for formula in formulas if names.keys() & formula.targets]
        self.missing = [name for name in names if not any(name in f.targets for f in chosen)]
        self.steps = [formula.run for formula in chosen]
        self.tensors = list(dict.fromkeys(name for formula in chosen for name in formula.tensors))
        self.shapes = list(dict.fromkeys(name for formula in chosen for name in formula.shapes))
        self.dims = any(formula.dims for formula in chosen)


class Metadata:
    """All that is known of a tensor, short of its values."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self._strides = tensor.stride() if tensor.layout == torch.strided else ()
        # A DTensor's zeros must be on its mesh.
        self._zeros = tensor.new_empty(()).new_zeros if hasattr(tensor, "placements") else None

    def stride(self) -> Sequence[int]:
        return self._strides

    def numel(self) -> Any:
        return math.prod(self.shape)

    def is_contiguous(self) -> bool:
        return torch.empty_strided(self.shape, self._strides, device="meta").is_contiguous()

    def zeros(self) -> Tensor:
        return (self._zeros or torch.zeros)(self.shape, dtype=self.dtype, device=self.device)

    def ones(self) -> Tensor:
        return torch.ones_like(self.zeros())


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

    def derive(self, formulas: Sequence[Step]) -> dict[str, Tensor]:
        """A sum for every wanted target; zeros if all of its terms were left out."""
        if private.is_any_autocast_enabled():
            with private.without_autocast():
                return self.derive(formulas)
        self.run(formulas)
        for name in self.wanted:
            if name not in self.sums:
                self.sums[name] = self.metadata(name).zeros()
        return self.sums

    def metadata(self, name: str) -> Metadata:
        return self.shapes.get(name) or Metadata(self[name])

    def needs_grad(self, name: str) -> bool:
        return name in self.wanted

    def incoming(self, name: str) -> Tensor:
        if name in self.given:
            return self.given[name]
        if self.has(name):
            return self.metadata(name).zeros()
        # That of None adds nothing, whatever the shape of the other terms.
        return next(iter(self.given.values())).new_zeros(())

    def incoming_or_none(self, name: str) -> Tensor | None:
        return self.incoming(name) if self.has(name) else None

    def add(self, target: str, term: Any) -> None:
        if not isinstance(term, Tensor):
            return self.add_each([target], term)
        self.sums[target] = self.sums[target] + term if target in self.sums else term

    def add_each(self, targets: Sequence[str], given: Any) -> None:
        terms = given if isinstance(given, LISTS) else [given]
        if len(terms) != len(targets):
            self.fail(f"a formula for {len(targets)} tensors gave {len(terms)}")
        for target, term in zip(targets, terms, strict=True):
            if target in self.wanted:
                if not isinstance(term, Tensor):
                    self.fail(f"the formula for {target} gave {term}")
                self.add(target, term)


def tangent_needs(op: Op, wanted: list[str], incoming: Collection[str]) -> Needs:
    if not op.tangents:
        raise not_implemented(op, "forward-mode derivative")
    for name in map(name_of, incoming):
        if name not in op.covered_by_tangents:
            raise not_implemented(op, f"forward-mode derivative for {name}")
    if (needs := Needs(wanted, op.tangents)).missing:
        raise not_implemented(op, f"forward-mode derivative of {needs.missing[0]}")
    return needs


def tangents_of_results(
    op: Op, values: dict[str, Any], incoming: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    wanted = [label for label, t in by_label(values, op.outputs).items() if can_differentiate(t)]
    if not wanted:
        return {}
    needs = tangent_needs(op, wanted, incoming)
    bound = Call(op, values).bind_dims() if needs.dims else {}
    values = values | by_label(values, op.tensor_names) if op.has_tensor_lists else values
    sums = Derivative(op, values, bound, {}, incoming, needs.wanted).derive(needs.steps)
    return {label: _fitted(op, label, sums[label], values[label]) for label in wanted}


def _fitted(op: Op, name: str, tangent: Tensor, result: Tensor) -> Tensor:
    """A later in-place op on the result changes its tangent, which must then be its own."""
    if not is_known(equal(tangent.shape, result.shape)):
        try:
            tangent = tangent.expand(result.shape)
        except RuntimeError:
            gave = f"must be {show(result)}, but its formula gave {show(tangent)}"
            raise RuntimeError(f"{op.name}: the tangent of {name} {gave}") from None
    return tangent.to(result.dtype, copy=True)
