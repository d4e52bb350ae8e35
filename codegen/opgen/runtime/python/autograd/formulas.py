"""What the formulas of `derivatives` and `tangents` are written with."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from ..errors import failure
from ..op import Op
from ..values import LISTS, map_tensors, tensors_in

Term = Tensor | Sequence["Term"] | None


def can_differentiate(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Metadata:
    """All that is known of a tensor, short of its values."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self._strides = tensor.stride() if tensor.layout == torch.strided else ()
        # A DTensor's zeros must be on its mesh.
        self._zeros = tensor.new_empty(()).new_zeros if hasattr(tensor, "placements") else None

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def stride(self) -> Sequence[int]:
        return self._strides

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_contiguous(self) -> bool:
        return torch.empty_strided(self.shape, self._strides, device="meta").is_contiguous()

    def zeros(self) -> Tensor:
        return (self._zeros or torch.zeros)(self.shape, dtype=self.dtype, device=self.device)

    def ones(self) -> Tensor:
        return torch.ones_like(self.zeros())


Described = Metadata | Sequence["Described"] | None


def metadata_of(value: object) -> Described:
    described: Described = map_tensors(Metadata, value)
    return described


def or_zeros(incoming: Term, model: Described, other: Tensor | None = None) -> Term:
    """A gradient or a tangent, or zeros if there is none.

    For a value that is None, the result is None, or with `other` a zero that fits any shape.
    """
    if isinstance(model, Sequence) and isinstance(incoming, Sequence):
        return [or_zeros(*pair) for pair in zip(incoming, model, strict=True)]
    if incoming is not None:
        return incoming
    if isinstance(model, Metadata):
        return model.zeros()
    return None if other is None else other.new_zeros(())


def first_tensor(*values: object) -> Tensor:
    return next(tensor for value in values for tensor in tensors_in(value))


def plus(total: Term, term: Term) -> Term:
    """Add two terms, or two lists of them. None stands for no term."""
    if total is None or term is None:
        return term if total is None else total
    if isinstance(total, Tensor) and isinstance(term, Tensor):
        return total + term
    return [plus(*pair) for pair in zip(total, term, strict=True)]


def term_for(op: Op, target: str, given: object) -> Tensor | None:
    """What a formula for one tensor gave."""
    return given if isinstance(given, Tensor) else terms_for(op, {target: True}, given)[0]


def terms_for(op: Op, needs: Mapping[str, bool], given: object) -> list[Tensor | None]:
    """What a formula for several tensors gave, with None for each that isn't needed."""
    terms = given if isinstance(given, LISTS) else [given]
    if len(terms) != len(needs):
        raise failure(op, f"a formula for {len(needs)} tensors gave {len(terms)}")
    found: list[Tensor | None] = []
    for target, term in zip(needs, terms, strict=True):
        if not needs[target]:
            found.append(None)
        elif isinstance(term, Tensor):
            found.append(term)
        else:
            raise failure(op, f"the formula for {target} gave {term}")
    return found


def completed(gradient: Term, needs: bool | Sequence[bool], model: Described) -> Term:
    """The gradient of an op with several results, of which some terms may have been left out."""
    if isinstance(model, Sequence) and isinstance(needs, Sequence):
        items = gradient if isinstance(gradient, Sequence) else [None] * len(model)
        return [completed(*one) for one in zip(items, needs, model, strict=True)]
    if not needs or not isinstance(model, Metadata):
        return None
    if not isinstance(gradient, Tensor):
        return model.zeros()
    # A term that was left out may have been the one with the full shape.
    with suppress(RuntimeError):  # autograd reports a shape that is wrong
        return gradient.expand(torch.broadcast_shapes(gradient.shape, model.shape))
    return gradient
