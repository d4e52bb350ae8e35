"""The nodes of a checked expression: every name is resolved and every node has a kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from opgen.model.schema import BaseType, ListType, Schema, Value


class Kind(Enum):
    """What an expression gives. The value is how messages name it."""

    INT = "an integer"
    FLOAT = "a float"
    SCALAR = "a Scalar"
    BOOL = "a condition"
    STR = "a string"
    DTYPE = "a dtype"
    DEVICE = "a device"
    TENSOR = "a tensor"
    INTS = "a list of integers"
    LIST = "a list"
    TUPLE = "a tuple"
    NONE = "None"
    OTHER = "a value of another type"


NUMBERS = (Kind.INT, Kind.FLOAT, Kind.SCALAR)
KINDS = {
    "Tensor": Kind.TENSOR, "int": Kind.INT, "SymInt": Kind.INT, "float": Kind.FLOAT,
    "Scalar": Kind.SCALAR, "bool": Kind.BOOL, "SymBool": Kind.BOOL, "str": Kind.STR,
    "ScalarType": Kind.DTYPE, "Device": Kind.DEVICE,
}  # fmt: skip

UNARY_FUNCTIONS = ("abs", "sum", "prod", "itemsize")
DEVICE_TESTS = ("is_cpu", "is_cuda")
METHOD = "method"
ATTRIBUTE = "attribute"
ATEN = "torch.ops.aten"
# The modules whose functions a formula may call, with what their names start with in ATen.
TORCH_MODULES = {
    "torch": "", "torch.nn.functional": "", ATEN: "",
    "torch.special": "special_", "torch.linalg": "linalg_", "torch.fft": "fft_",
}  # fmt: skip


def kind_of(value: Value) -> Kind:
    match value.required_type:
        case BaseType(name=name):
            return KINDS.get(name, Kind.OTHER)
        case ListType(element=BaseType(name="int" | "SymInt")):
            return Kind.INTS
    return Kind.LIST


@dataclass(frozen=True)
class Expr:
    kind: Kind

    def children(self) -> Iterator[Expr]:
        for value in vars(self).values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Expr):
                    yield item

    def map_children(self, change: Callable[[Expr], Expr]) -> Expr:
        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            return change(value) if isinstance(value, Expr) else value

        return replace(self, **{name: visit(value) for name, value in vars(self).items()})

    def walk(self) -> Iterator[Expr]:
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(frozen=True)
class Constant(Expr):
    """A literal. Of kind DTYPE, the value is the dtype's name."""

    value: bool | int | float | str | None


@dataclass(frozen=True)
class ValueRef(Expr):
    """An argument or a result. Only one that is passed on whole may be absent."""

    name: str
    may_be_none: bool = False


@dataclass(frozen=True)
class Grad(Expr):
    name: str
    may_be_none: bool = False


@dataclass(frozen=True)
class Tangent(Expr):
    name: str
    may_be_none: bool = False


@dataclass(frozen=True)
class Variable(Expr):
    """What the rules bind: a dim (INT), a group of dims (INTS) or a dtype (DTYPE)."""

    name: str


@dataclass(frozen=True)
class Affine(Expr):
    """`scale * variable + offset`, as a dim of an input that binds the variable."""

    variable: Variable
    scale: int
    offset: int


@dataclass(frozen=True)
class WrappedAxis(Expr):
    """An argument of `axes`, checked against its tensor's rank and made non-negative."""

    argument: ValueRef
    tensor: str

    @property
    def rank(self) -> Expr:
        return Length(Kind.INT, Property(Kind.INTS, ValueRef(Kind.TENSOR, self.tensor), "shape"))


@dataclass(frozen=True)
class CppName(Expr):
    name: str


@dataclass(frozen=True)
class NeedsGrad(Expr):
    name: str


@dataclass(frozen=True)
class Capability(Expr):
    """`capability()`: 90 for a GPU of compute capability 9.0, and 0 off CUDA."""


@dataclass(frozen=True)
class DtypeAmong(Expr):
    """Whether a dtype variable is one of these, or is unbound."""

    variable: Variable
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Instanced(Expr):
    """A template argument that is known only at run time, with the values that are compiled."""

    subject: Expr
    options: tuple[Constant, ...]


@dataclass(frozen=True)
class Reuse(Expr):
    """`reuse(t)`: a saved tensor or a gradient, or a copy of it, that a formula may write to."""

    tensor: Expr


@dataclass(frozen=True)
class IsPresent(Expr):
    name: str


@dataclass(frozen=True)
class Property(Expr):
    """`shape`, `strides`, `numel`, `is_contiguous`, `dtype`, `device`, `is_cpu` or `is_cuda`."""

    tensor: Expr
    name: str


@dataclass(frozen=True)
class Unary(Expr):
    operator: str  # "-", "~", "not" or one of UNARY_FUNCTIONS
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    operator: str  # as in Python, or "min" or "max"
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Choice(Expr):
    test: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Length(Expr):
    sequence: Expr


@dataclass(frozen=True)
class Item(Expr):
    sequence: Expr
    index: Expr


@dataclass(frozen=True)
class Slice(Expr):
    sequence: Expr
    start: Expr | None
    stop: Expr | None


@dataclass(frozen=True)
class Span(Expr):
    """`a:b:c` or, of kind OTHER, `...`, where a tensor is indexed."""

    start: Expr | None = None
    stop: Expr | None = None
    step: Expr | None = None


@dataclass(frozen=True)
class Indexed(Expr):
    tensor: Expr
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Sequence(Expr):
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Joined(Expr):
    """`[*a, b]`: integers and lists of them, as one list."""

    parts: tuple[Expr, ...]


@dataclass(frozen=True)
class Comprehension(Expr):
    """`[element for a, b in zip(*sources) if condition]`."""

    element: Expr
    variables: tuple[str, ...]
    sources: tuple[Expr, ...]
    condition: Expr | None = None


@dataclass(frozen=True)
class Local(Expr):
    """A variable of a comprehension."""

    name: str
    may_be_none: bool = False


@dataclass(frozen=True)
class LocalIsPresent(Expr):
    name: str


@dataclass(frozen=True)
class Shapes(Expr):
    """A list of tensors, of whose items only the metadata is used."""

    name: str


@dataclass(frozen=True)
class TorchCall(Expr):
    """The last `len(keywords)` arguments go by keyword; a method's tensor is first."""

    owner: str  # METHOD, ATTRIBUTE or one of TORCH_MODULES
    name: str
    arguments: tuple[Expr, ...]
    keywords: tuple[str, ...] = ()
    overload: str = ""  # of torch.ops.aten

    @property
    def path(self) -> str:
        """The function's full name, such as `torch.special.erf`."""
        owner = self.owner if self.owner in TORCH_MODULES else "torch.Tensor"
        return ".".join(filter(None, (owner, self.name, self.overload)))

    @property
    def aten_name(self) -> str:
        """The op that serves where Python has no such function, or none for these arguments."""
        return TORCH_MODULES.get(self.owner, "") + self.name


@dataclass(frozen=True)
class OpCall(Expr):
    """An op of the same file, with its arguments laid out as in TorchCall."""

    callee: Schema
    arguments: tuple[Expr, ...]
    keywords: tuple[str, ...]
    # The callee's non_differentiable arguments and results at which a derivative would be lost.
    guarded: tuple[str, ...] = ()


@dataclass(frozen=True)
class Opaque(Expr):
    """A floating result that is non_differentiable: a higher derivative through it must raise."""

    result: ValueRef


@dataclass(frozen=True)
class Droppable(Expr):
    """A gradient times, or over, a tensor, inside a choice that may drop some of its elements."""

    scaling: Binary


@dataclass(frozen=True)
class Adjoint(Expr):
    """The transpose of a call that is linear in one of its arguments, applied to a tangent."""

    call: OpCall
    argument: str
    tangent: Tangent
