"""What the runtime knows of an op. All else is in the functions that `_ops.py` has for it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from .private.dispatch import Overload, redispatcher
from .shapes import CONTIGUOUS, Arrangement, Layout

Kernel = Callable[..., Any]  # with an op's own signature
Values = dict[str, object]  # by the name of an argument, a result or a new value


class Parameter(NamedTuple):
    """An argument or a return."""

    name: str
    base: str  # its type in the schema, without `?` and `[]`
    is_list: bool = False
    is_optional: bool = False
    has_optional_items: bool = False
    is_mutated: bool = False
    is_keyword_only: bool = False
    default: object = None
    length: int = 0  # that a list must have, if not 0
    rule: str = ""
    is_laid_out: bool = False  # whether the kernel gets it in `arrangement`
    arrangement: Arrangement = CONTIGUOUS
    is_padded: bool = False  # whether a result may have gaps between its runs
    is_host_ok: bool = False
    takes_none: bool = False  # a list that is empty for None
    source: str = ""  # the argument that a return or a new value is, or views
    is_saved: bool = False  # a result that only formulas need
    is_hidden: bool = False  # an argument that holds a `needs_grad`


@dataclass(frozen=True)
class Derivatives:
    """An op's printed derivatives. Whatever they don't cover raises."""

    inputs: Sequence[str] = ()  # that are differentiable
    outputs: Sequence[str] = ()  # likewise
    new_values: Sequence[Parameter] = ()  # of mutated arguments, which autograd takes for results
    # As in an autograd.Function, but `forward` follows the call, and takes all of its values first.
    forward: Kernel | None = None
    backward: Callable[..., Sequence[object]] | None = None
    lacking: Collection[str] = ()  # the inputs that have no formula
    tangents: Callable[..., None] | None = None  # takes a Derivative
    covered_by_tangents: Collection[str] = ()  # the inputs and outputs
    dims: Callable[..., tuple[object, ...]] | None = None  # from the arguments
    # For a write, which must first copy them: the tensors that each input's formula reads.
    reads: Mapping[str, Collection[str]] = field(default_factory=dict)
    read_by_tangents: Collection[str] = ()


@dataclass(frozen=True, eq=False)
class Op:
    name: str  # ns::op.overload
    inner_name: str = ""  # under which it is registered, if `name` is a composite over it
    arguments: Sequence[Parameter] = ()
    returns: Sequence[Parameter] = ()
    scratch: Mapping[str, str] = field(default_factory=dict)  # the rule of each
    axes: Mapping[str, str] = field(default_factory=dict)  # the tensor of each
    # These two take all arguments by position, and raise if they break a rule.
    check: Kernel | None = None
    layouts: Kernel | None = None  # gives a Layout for each return, where the runtime needs them
    derivatives: Derivatives = field(default_factory=Derivatives)
    reference: str = ""  # if it is a fallback
    is_implicit: bool = False
    nondeterministic: Collection[str] = ()  # the dispatch keys of such kernels

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        every = (*self.arguments, *self.returns, *self.derivatives.new_values)
        return {parameter.name: parameter for parameter in every}

    @cached_property
    def has_tensor_lists(self) -> bool:
        return any(one.base == "Tensor" and one.is_list for one in self.parameters.values())

    @cached_property
    def mutated(self) -> list[str]:
        return [parameter.name for parameter in self.arguments if parameter.is_mutated]

    @property
    def namespace(self) -> str:
        return self.name.partition("::")[0]

    @cached_property
    def registered_name(self) -> str:
        return self.inner_name or self.name

    @property
    def full_name(self) -> str:
        return self.registered_name.partition("::")[2]

    @cached_property
    def overload(self) -> Overload:
        name, _, overload = self.full_name.partition(".")
        packet = getattr(getattr(torch.ops, self.namespace), name)
        found: Overload = getattr(packet, overload or "default")
        return found

    @cached_property
    def redispatch(self) -> Kernel:
        """Takes the dispatch keys that are left, and then the arguments."""
        return redispatcher(self.overload)

    @cached_property
    def _defaults(self) -> Values:
        return {parameter.name: parameter.default for parameter in self.arguments}

    def gather(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Values:
        """Every argument by name. The dispatcher leaves out those that have their default."""
        values = self._defaults.copy()
        values.update(zip(values, args, strict=False), **kwargs)
        return values

    def split(self, values: Mapping[str, object]) -> tuple[list[object], Values]:
        args = [values[p.name] for p in self.arguments if not p.is_keyword_only]
        return args, {p.name: values[p.name] for p in self.arguments if p.is_keyword_only}

    def in_order(self, values: Mapping[str, object]) -> list[object]:
        return [values[parameter.name] for parameter in self.arguments]

    def call(self, values: Mapping[str, object]) -> object:
        args, kwargs = self.split(values)
        return self.overload(*args, **kwargs)

    def layouts_for(self, values: Mapping[str, object]) -> list[Layout | None]:
        return self.layouts(*self.in_order(values)) if self.layouts else []

    def pack(self, results: Sequence[object]) -> object:
        """What a function with this op's returns gives."""
        if not results:
            return None
        return results[0] if len(results) == 1 else tuple(results)

    def unpack(self, returned: Any) -> list[Any]:
        """The inverse of `pack`."""
        if not self.returns:
            return []
        return [returned] if len(self.returns) == 1 else list(returned)

    def with_mutated(self, results: Sequence[object], values: Mapping[str, object]) -> object:
        """Pack the results, with the caller's own tensor for each that is a mutated argument."""
        given = (values[result.source] if result.is_mutated else None for result in self.returns)
        pairs = zip(given, results, strict=True)
        return self.pack([new if old is None else old for old, new in pairs])
