"""A formula as a function of tensors by label, for tangents and for what is derived from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import compress

from torch import Tensor

from ..errors import failure, not_implemented, wrong_arithmetic
from ..op import Op
from ..private.autocast import is_any_autocast_enabled, without_autocast
from ..sizes import is_same
from ..values import LISTS, Tensors, by_label, labelled, name_of, show
from .formulas import Described, Metadata, Term, can_differentiate, metadata_of
from .nesting import Nesting

Step = Callable[["Derivative"], None]  # adds its terms


@dataclass
class Derivative:
    """One run of some formulas. What is incoming is a gradient, or else a tangent."""

    op: Op
    values: Mapping[str, object]  # by name
    incoming: Mapping[str, Tensor]  # by label
    wanted: Collection[str]  # labels
    dims: tuple[object, ...] = ()  # what the rules bind
    shapes: Mapping[str, Described] = field(default_factory=dict)  # of tensors that weren't saved
    is_transposed: bool = False  # whether it runs only to be differentiated by what is incoming
    sums: Tensors = field(default_factory=dict, init=False)

    def run(self, step: Step) -> None:
        try:
            with without_autocast() if is_any_autocast_enabled() else nullcontext():
                step(self)
        except (OverflowError, ZeroDivisionError) as error:
            raise wrong_arithmetic(self.op, error) from None

    def derive(self, step: Step) -> Tensors:
        """A sum for every wanted label; zeros if all of its terms were left out."""
        self.run(step)
        for label in self.wanted:
            if label not in self.sums:
                self.sums[label] = self.model_of(label).zeros()
        return self.sums

    def metadata(self, name: str) -> Described:
        return self.shapes[name] if name in self.shapes else metadata_of(self.values[name])

    def model_of(self, label: str) -> Metadata:
        name, _, index = label.removesuffix("]").partition("[")
        whole = self._at_hand(name)
        one = whole[int(index)] if isinstance(whole, LISTS) else whole
        assert isinstance(one, Tensor | Metadata)
        return Metadata(one) if isinstance(one, Tensor) else one

    def incoming_for(self, name: str) -> Term:
        if not self.op.parameters[name].is_list:
            return self.incoming.get(name)
        return [self.incoming.get(label) for label in self._labels(name)]

    def needs(self, name: str) -> bool | list[bool]:
        if not self.op.parameters[name].is_list:
            return name in self.wanted
        return [label in self.wanted for label in self._labels(name)]

    def _at_hand(self, name: str) -> object:
        """A value, or its metadata."""
        return self.shapes[name] if name in self.shapes else self.values.get(name)

    def _labels(self, name: str) -> list[str]:
        items = self._at_hand(name)
        count = len(items) if isinstance(items, LISTS) else 0
        return [f"{name}[{index}]" for index in range(count)]

    def add(self, name: str, term: Term) -> None:
        """`name` may be a label too."""
        for label, tensor in labelled(name, term):
            self.sums[label] = self.sums[label] + tensor if label in self.sums else tensor


def gradients_by(
    step: Step,
    op: Op,
    grads: Mapping[str, Term],
    needs: Mapping[str, bool | Sequence[bool]],
    values: Mapping[str, object],
    shapes: Mapping[str, Described],
    dims: tuple[object, ...] = (),
) -> Sequence[object]:
    """Run a step from a printed backward. The result has a gradient for each of `needs`."""
    nesting = Nesting(flags := list(needs.values()))
    labels = nesting.labels(list(needs))
    wanted = dict.fromkeys(compress(labels, nesting.flatten(flags)))
    sums = Derivative(op, values, by_label(grads, grads), wanted, dims, shapes).derive(step)
    return nesting.nest([sums.get(label) for label in labels])


def check_has_tangents(op: Op, wanted: Collection[str], incoming: Collection[str]) -> Step:
    """Gives the op's `tangents`, if they cover these labels."""
    if op.derivatives.tangents is None:
        raise not_implemented(op, "forward-mode derivative")
    for labels, word in ((incoming, "for"), (wanted, "of")):
        for name in map(name_of, labels):
            if name not in op.derivatives.covered_by_tangents:
                raise not_implemented(op, f"forward-mode derivative {word} {name}")
    return op.derivatives.tangents


def dims_of(op: Op, values: Mapping[str, object]) -> tuple[object, ...]:
    return op.derivatives.dims(*op.in_order(values)) if op.derivatives.dims else ()


def tangents_of_results(op: Op, values: Mapping[str, object], incoming: Tensors) -> Tensors:
    outputs = by_label(values, op.derivatives.outputs)
    wanted = {label: tensor for label, tensor in outputs.items() if can_differentiate(tensor)}
    if not wanted:
        return {}
    step = check_has_tangents(op, wanted, incoming)
    sums = Derivative(op, values, incoming, wanted.keys(), dims_of(op, values)).derive(step)
    return {label: _fitted(op, label, sums[label], result) for label, result in wanted.items()}


def _fitted(op: Op, label: str, tangent: Tensor, result: Tensor) -> Tensor:
    """A later in-place op on the result changes its tangent, which must then be its own."""
    if not is_same(tangent.shape, result.shape):
        try:
            tangent = tangent.expand(result.shape)
        except RuntimeError:
            gave = f"must be {show(result)}, but its formula gave {show(tangent)}"
            raise failure(op, f"the tangent of {label} {gave}") from None
    return tangent.to(result.dtype, copy=True)
