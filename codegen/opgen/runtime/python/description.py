"""How the generated `_ops.py` describes an op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

ANY = None  # a dim of any size
Step = Callable[[Any], None]  # generated code, which takes a Call


@dataclass(frozen=True)
class Parameter:
    """An argument or a return."""

    name: str
    base: str  # its type in the schema, without `?` and `[]`
    is_list: bool = False
    is_optional: bool = False
    has_optional_items: bool = False
    is_mutated: bool = False
    is_keyword_only: bool = False
    default: Any = None
    length: int = 0  # that a list must have, if not 0
    rule: str = ""
    arrives_contiguous: bool = False
    order: Sequence[int] = ()  # of its dims in memory, if it arrives so and not contiguous
    is_host_ok: bool = False
    takes_none: bool = False  # a list that is empty for None
    source: str = ""  # the argument that a return or a new value is, or views


@dataclass(frozen=True)
class Group:
    name: str


class Form:
    """`T[N, 4]` is `Form("T", ["N", 4])`. A function as a dim is called after `require`."""

    def __init__(self, dtype: str | torch.dtype, axes: Sequence[Any]) -> None:
        self.dtype = dtype
        self.axes: list[Any] = []
        for axis in axes:
            self.axes += axis if isinstance(axis, list | tuple) else [axis]


@dataclass(frozen=True)
class Formula:
    targets: Sequence[str]
    run: Step
    tensors: Sequence[str] = ()  # whose values it reads
    shapes: Sequence[str] = ()  # the tensors of which it reads only the metadata
    dims: bool = False


@dataclass(frozen=True, eq=False)
class Op:
    name: str  # ns::op.overload
    arguments: Sequence[Parameter] = ()
    returns: Sequence[Parameter] = ()
    new_values: Sequence[Parameter] = ()  # of mutated arguments, which autograd takes for results
    dtypes: Mapping[str, Sequence[torch.dtype]] = field(default_factory=dict)
    scratch: Mapping[str, str] = field(default_factory=dict)  # the rule of each
    axes: Any = None
    bind: Step | None = None
    require: Step | None = None
    plan: Step | None = None
    signature: Callable[..., Any] = lambda *_: None  # equal for calls that those three treat alike
    has_computed_dims: bool = False
    is_structured: bool = False
    is_implicit: bool = False
    is_dynamic: bool = False
    is_random: bool = False
    nondeterministic: Any = ()
    folds: Sequence[Any] = ()
    core_ranks: Mapping[str, int] = field(default_factory=dict)  # the dims after each `...`
    inputs: Sequence[str] = ()  # differentiable
    outputs: Sequence[str] = ()  # likewise
    derivatives: Sequence[Formula] = ()
    tangents: Sequence[Formula] = ()
    covered_by_tangents: Sequence[str] = ()
    reference: str = ""
    onnx: str = ""
    shardable: Mapping[str, bool] = field(default_factory=dict)  # whether a result may be a sum
    flops: Callable[[Any], Any] | None = None
    shortcut: Callable[..., Callable[..., Any]] | None = None  # in place of `with_shortcut`

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {p.name: p for p in (*self.arguments, *self.returns, *self.new_values)}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.parameters)}

    @cached_property
    def tensor_names(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.base == "Tensor"]

    @cached_property
    def has_tensor_lists(self) -> bool:
        return any(self.parameters[name].is_list for name in self.tensor_names)

    @cached_property
    def mutated(self) -> list[str]:
        return [parameter.name for parameter in self.arguments if parameter.is_mutated]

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

    def pack(self, results: Sequence[Any]) -> Any:
        """What a function with this op's returns gives."""
        return results[0] if len(results) == 1 else tuple(results) or None

    def unpack(self, returned: Any) -> list[Any]:
        return list(returned) if len(self.returns) > 1 else [returned] * len(self.returns)

    def with_mutated(self, results: Sequence[Any], values: Mapping[str, Any]) -> Any:
        """Pack the results, with the caller's own tensor for each that is a mutated argument."""
        given = (values[result.source] if result.is_mutated else None for result in self.returns)
        return self.pack(
            [new if old is None else old for old, new in zip(given, results, strict=True)]
        )
