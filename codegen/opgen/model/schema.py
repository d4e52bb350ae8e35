"""An operator's schema. `str()` of each part gives text that torch parses to the same thing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count


@dataclass(frozen=True)
class Alias:
    text: str  # "(a!)", "(a -> *)" or "!"
    names: frozenset[str]
    is_write: bool


WRITTEN = Alias("!", frozenset(), is_write=True)


@dataclass(frozen=True)
class BaseType:
    name: str
    alias: Alias | None = None

    def __str__(self) -> str:
        return self.name + (self.alias.text if self.alias else "")


@dataclass(frozen=True)
class OptionalType:
    element: Type

    def __str__(self) -> str:
        return f"{self.element}?"


@dataclass(frozen=True)
class ListType:
    element: Type
    size: int | None = None
    alias: Alias | None = None

    def __str__(self) -> str:
        size = "" if self.size is None else self.size
        return f"{self.element}[{size}]{self.alias.text if self.alias else ''}"


Type = BaseType | OptionalType | ListType


@dataclass(frozen=True)
class Symbol:
    """A default that is an attribute of `torch`, such as `float32` or `strided`."""

    name: str


Literal = bool | int | float | complex | str | Symbol | tuple["Literal", ...] | None


@dataclass(frozen=True)
class Default:
    text: str
    value: Literal


@dataclass(frozen=True)
class Value:
    """An argument or a return."""

    name: str  # unique in the schema
    type: Type
    label: str  # the name in the schema's text; a return may have none, or an argument's
    default: Default | None = None
    is_keyword_only: bool = False
    offset: int = field(default=0, compare=False)  # in the schema's text
    takes_none: bool = False  # written `Tensor[]?`, which is a `Tensor[]` that None leaves empty
    flag_of: str = ""  # for the hidden argument that holds `needs_grad(x)`, the name of x

    @cached_property
    def layers(self) -> tuple[Type, ...]:
        """The type, then each type inside it."""
        layers = [self.type]
        while not isinstance(layers[-1], BaseType):
            layers.append(layers[-1].element)
        return tuple(layers)

    @cached_property
    def base(self) -> str:
        innermost = self.layers[-1]
        assert isinstance(innermost, BaseType)
        return innermost.name

    @cached_property
    def alias(self) -> Alias | None:
        found = (layer.alias for layer in self.layers if not isinstance(layer, OptionalType))
        return next(filter(None, found), None)

    @property
    def holds_tensors(self) -> bool:
        return self.base == "Tensor"

    @cached_property
    def is_list(self) -> bool:
        return any(isinstance(layer, ListType) for layer in self.layers)

    @property
    def is_tensor(self) -> bool:
        """Whether the type is `Tensor` or `Tensor?`."""
        return self.holds_tensors and not self.is_list

    @property
    def is_optional(self) -> bool:
        return isinstance(self.type, OptionalType)

    @property
    def has_optional_items(self) -> bool:
        """Whether the type is a list like `Tensor?[]`."""
        return self.holds_tensors and len(self.layers) > 2

    @property
    def required_type(self) -> Type:
        return self.type.element if isinstance(self.type, OptionalType) else self.type

    @property
    def list_size(self) -> int:
        """The N of `int[N]`, or 0."""
        if isinstance(self.required_type, ListType) and self.required_type.size:
            return self.required_type.size
        return 0

    @property
    def required_length(self) -> int:
        """A list's fixed length, or 0. `int[1]` has none, nor has one whose default differs."""
        default = self.default.value if self.default else None
        differs = isinstance(default, tuple) and len(default) != self.list_size
        return 0 if self.list_size < 2 or differs else self.list_size

    @property
    def is_mutated(self) -> bool:
        return self.alias is not None and self.alias.is_write

    def __str__(self) -> str:
        name = f" {self.label}" if self.label else ""
        default = f"={self.default.text}" if self.default and not self.takes_none else ""
        return f"{self.type}{name}{default}"


@dataclass(frozen=True)
class Schema:
    name: str
    overload: str
    arguments: tuple[Value, ...]
    returns: tuple[Value, ...]

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def flat_name(self) -> str:
        """The name of the op's files and functions."""
        return f"{self.name}_{self.overload}" if self.overload else self.name

    @cached_property
    def values(self) -> dict[str, Value]:
        """Arguments, then returns."""
        return {value.name: value for value in (*self.arguments, *self.returns)}

    @cached_property
    def flags(self) -> dict[str, str]:
        """The name of each hidden argument, by the tensor whose `needs_grad` it holds."""
        return {one.flag_of: one.name for one in self.arguments if one.flag_of}

    @cached_property
    def public(self) -> Schema:
        """The schema as ops.yaml has it."""
        given = tuple(argument for argument in self.arguments if not argument.flag_of)
        return replace(self, arguments=given) if self.flags else self

    @property
    def registered(self) -> Schema:
        """The schema that has the kernels. With flags, the public one is a composite over it."""
        if not self.flags:
            return self
        return replace(self, name=f"_opgen_{self.flat_name}_inner", overload="")

    @cached_property
    def tensor_arguments(self) -> tuple[Value, ...]:
        return tuple(argument for argument in self.arguments if argument.holds_tensors)

    @cached_property
    def mutated(self) -> tuple[Value, ...]:
        return tuple(argument for argument in self.arguments if argument.is_mutated)

    @cached_property
    def fresh_returns(self) -> tuple[Value, ...]:
        """The returns that alias no argument."""
        return tuple(result for result in self.returns if result.alias is None)

    def source_of(self, result: Value) -> Value | None:
        """The argument that a return aliases."""
        if result.alias is None:
            return None
        names = result.alias.names
        return next((a for a in self.arguments if a.alias and a.alias.names & names), None)

    @property
    def always_has_tensor(self) -> bool:
        return any(argument.is_tensor and not argument.is_optional for argument in self.arguments)

    @property
    def has_tensor_lists(self) -> bool:
        return any(value.is_list and value.holds_tensors for value in self.values.values())

    @property
    def mutation_tag(self) -> str | None:
        """`inplace` or `out`, if the schema has the form that torch gives that tag."""
        returned = tuple(self.source_of(result) for result in self.returns)
        if not returned or returned != self.mutated:
            return None
        if not all(value.is_tensor and not value.is_optional for value in self.mutated):
            return None
        if all(value.is_keyword_only for value in self.mutated):
            return "out"
        return "inplace" if self.mutated == self.arguments[:1] else None

    @property
    def may_return_view(self) -> bool:
        """Whether a return may alias an argument without being that argument, written."""
        aliases = (result for result in self.returns if result.alias)
        return any(not result.is_mutated or self.may_be_fresh(result) for result in aliases)

    def may_be_fresh(self, result: Value) -> bool:
        """A return that is an optional argument is the kernel's own where that is None."""
        source = self.source_of(result)
        return source is None or (source.is_optional and not result.is_optional)

    def looks_like(self, other: Schema) -> bool:
        """Whether it is another overload of this op, and some call may fit both."""
        if self.name != other.name or self.overload == other.overload:
            return False
        for one, two in ((self, other), (other, self)):
            for index, argument in enumerate(one.arguments):
                if argument.default is None and not two._may_take(index, argument):
                    return False
        return True

    def _may_take(self, index: int, argument: Value) -> bool:
        if argument.is_keyword_only:
            return any(own.name == argument.name for own in self.arguments)
        own = self.arguments[index] if index < len(self.arguments) else None
        if own is None or own.is_keyword_only:
            return False
        may_be_none = own.is_optional and argument.is_optional
        is_alike = own.holds_tensors == argument.holds_tensors
        return may_be_none or (is_alike and own.is_tensor == argument.is_tensor)

    def with_named_aliases(self) -> Schema:
        """`Tensor!` as `Tensor(x!)`, since TorchScript's alias analysis fails on the first."""
        taken = {name for value in self.arguments if value.alias for name in value.alias.names}
        fresh = (name for name in map("w{}".format, count()) if name not in taken)

        def named(type_: Type) -> Type:
            if not isinstance(type_, BaseType):
                type_ = replace(type_, element=named(type_.element))
            if isinstance(type_, OptionalType) or not type_.alias or type_.alias.names:
                return type_
            name = next(fresh)
            return replace(type_, alias=Alias(f"({name}!)", frozenset([name]), is_write=True))

        return replace(
            self, arguments=tuple(replace(a, type=named(a.type)) for a in self.arguments)
        )

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        positional = sum(not argument.is_keyword_only for argument in self.arguments)
        if positional < len(parts):
            parts.insert(positional, "*")
        returns = ", ".join(map(str, self.returns))
        if len(self.returns) != 1:
            returns = f"({returns})"
        return f"{self.full_name}({', '.join(parts)}) -> {returns}"
