"""How the generated `_ops.py` describes an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from .values import repeated

if TYPE_CHECKING:
    from .call import Call

ANY = None  # a dim of any size


@dataclass(frozen=True)
class Parameter:
    """An argument or a return."""

    name: str
    holds_tensors: bool = False
    is_optional: bool = False
    is_mutated: bool = False
    is_device: bool = False
    is_keyword_only: bool = False
    default: Any = None
    list_size: int = 0  # one number stands for this many
    length: int = 0  # that a list must have, if not 0
    rule: str = ""
    arrives_contiguous: bool = False
    source: str = ""  # the argument that a return is, or views


@dataclass(frozen=True)
class Group:
    name: str


@dataclass(frozen=True)
class Dynamic:
    bound: Any = None


class Form:
    """`T[N, 4]` is `Form("T", "N", 4)`. A function as a dim is called after `require`."""

    def __init__(self, dtype: str | torch.dtype, *axes: Any) -> None:
        self.dtype = dtype
        self.axes: list[Any] = []
        for axis in axes:
            self.axes += axis if isinstance(axis, list | tuple) else [axis]


@dataclass(frozen=True)
class Fold:
    """Where a batchable dim stands in each input that has it, and in every result."""

    inputs: Mapping[str, int]
    results: Sequence[int]
    is_group: bool = False


@dataclass(frozen=True)
class Op:
    name: str  # ns::op.overload
    arguments: Sequence[Parameter] = ()
    returns: Sequence[Parameter] = ()
    dtypes: Mapping[str, Sequence[torch.dtype]] = field(default_factory=dict)
    bind: Callable[[Call], None] | None = None
    require: Callable[[Call], None] | None = None
    plan: Callable[[Call], None] | None = None
    has_computed_dims: bool = False
    has_derived_fake: bool = False
    is_structured: bool = False
    is_implicit: bool = False
    is_dynamic: bool = False
    is_random: bool = False
    python_kernels: Mapping[str, str] = field(default_factory=dict)
    nondeterministic: Sequence[str] = ()
    folds: Sequence[Fold] = ()
    core_ranks: Mapping[str, int] = field(default_factory=dict)  # the dims after each `...`

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in (*self.arguments, *self.returns)}

    @cached_property
    def overload(self) -> Any:
        namespace, _, full_name = self.name.partition("::")
        name, _, overload = full_name.partition(".")
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")

    def gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument by name. The dispatcher leaves out those that have their default."""
        values = {parameter.name: parameter.default for parameter in self.arguments}
        values.update(zip(values, args, strict=False), **kwargs)
        return values

    def split(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args = [values[p.name] for p in self.arguments if not p.is_keyword_only]
        return args, {p.name: values[p.name] for p in self.arguments if p.is_keyword_only}

    def call(self, values: Mapping[str, Any]) -> Any:
        args, kwargs = self.split(values)
        return self.overload(*args, **kwargs)

    def call_by_position(self, *args: Any) -> Any:
        pairs = zip(self.arguments, args, strict=True)
        return self.call({p.name: repeated(v, p.list_size) if p.list_size else v for p, v in pairs})

    def pack(self, results: Sequence[Any]) -> Any:
        """What a function with this op's returns gives."""
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def unpack(self, returned: Any) -> list[Any]:
        return list(returned) if len(self.returns) > 1 else [returned] * len(self.returns)
