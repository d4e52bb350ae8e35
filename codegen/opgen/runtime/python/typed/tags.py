"""Takes the class and attributes off any Tensor subclass, and puts them back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Tag:
    """A tag with no class stands for a plain tensor or for something that is no tensor."""

    cls: type[Tensor] | None = None
    attributes: tuple[tuple[str, Any], ...] = ()

    def apply(self, value: Any) -> Any:
        if self.cls is None or not isinstance(value, Tensor):
            return value
        tagged = Tensor.as_subclass(value, self.cls)
        for name, attribute in self.attributes:
            object.__setattr__(tagged, name, attribute)
        return tagged

    def matches(self, other: Tag) -> bool:
        return self.cls is other.cls and _same(dict(self.attributes), dict(other.attributes))


def is_tagged(value: object) -> bool:
    """A subclass with `__torch_dispatch__` is more than a label, and torch keeps it by itself."""
    return (
        isinstance(value, Tensor)
        and type(value) not in (Tensor, torch.nn.Parameter)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def tag_of(value: Any) -> Tag:
    if not is_tagged(value):
        return Tag()
    state = object.__getstate__(value)
    attributes: dict[str, Any] = {}
    for part in state if isinstance(state, tuple) else (state,):  # __dict__, then __slots__
        attributes |= part or {}
    attributes.pop("_is_param", None)  # what is computed from a parameter is not one
    return Tag(type(value), tuple(attributes.items()))


def untagged(value: Any) -> Any:
    return Tensor.as_subclass(value, Tensor) if is_tagged(value) else value


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Tensor):
        return torch.equal(a, b.to(a.device))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if a.__eq__(b) is NotImplemented and not callable(a) and getattr(a, "__dict__", None):
        return _same(vars(a), vars(b))  # a copy of a marker object, as pickling makes
    return bool(a == b)
