"""Python signatures, in a module whose own names no op or argument may hide."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from opgen.emit.python import text
from opgen.lowering.names import unused
from opgen.model.kernels import USE_KERNELS
from opgen.model.project import Op, Project, Typing
from opgen.model.schema import BaseType, Default, OptionalType, Schema, Type, Value

_NONE = Default("None", None)
_BUILTINS = {
    "int": "int", "SymInt": "int", "float": "float", "bool": "bool", "SymBool": "bool",
    "str": "str", "complex": "complex",
}  # fmt: skip
_TORCH_TYPES = {
    "Tensor": "Tensor", "ScalarType": "dtype", "Device": "device", "Layout": "layout",
    "MemoryFormat": "memory_format", "Generator": "Generator",
}  # fmt: skip
_GLOBALS = (
    "torch", "Sequence", "builtins", "_is_compiling", "_library", "_repeated", "_TypedTensor",
    "_number", "_device_or_default", "_construct", "_tag", "_untag", "_buffers", "_scriptable",
    "_using_kernels", "AbstractContextManager",
)  # fmt: skip


def function_name(op: Op) -> str:
    return op.schema.flat_name


def wrapped_ops(project: Project) -> Iterator[Op]:
    """The ops that get a function. An `out=` variant is reached through its op's."""
    for op in project.ops:
        yield op.front
        if variant := op.variants.get("inplace"):
            first, result = op.schema.arguments[0].name, variant.schema.returns[0].name
            types = {
                name: t for name, t in op.typing.types.items() if name in variant.schema.values
            }
            types |= {result: types[first]} if first in types else {}
            doc = f"`{function_name(op)}`, which writes its result to `{first}` and returns that."
            yield replace(
                variant, doc=doc, rules=replace(op.rules, results={}), typing=Typing(types)
            )


def required_after_default(schema: Schema) -> list[Value]:
    """Torch allows that of a list, and Python of nothing."""
    positional = (argument for argument in schema.arguments if not argument.is_keyword_only)
    rest = dropwhile(lambda argument: argument.default is None, positional)
    return [argument for argument in rest if argument.default is None]


class Signatures:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.defined = {*map(function_name, wrapped_ops(project)), *project.types}
        self.defined |= {USE_KERNELS} if project.has_lists else set()
        ops = project.registered_ops
        self.taken = self.defined | {a.name for op in ops for a in op.schema.arguments}
        self.names = {name: unused(name, self.taken) for name in _GLOBALS}
        self.needs_builtins = False

    def new_name(self, wanted: str) -> str:
        self.taken.add(name := unused(wanted, self.taken))
        return name

    def returning(self, op: Op, call: str) -> list[str]:
        """The lines that return what a call of the op gives, less its `saved` results."""
        if not op.saved:
            return [f"return {call}"]
        places = op.visible_places
        if len(places) < 2:
            return [f"return {call}[{places[0]}]"] if places else [call, "return None"]
        results = unused("results", self.taken)
        return [f"{results} = {call}", f"return {', '.join(f'{results}[{i}]' for i in places)}"]

    def definition(self, name: str, op: Op, is_typed: bool = False) -> str:
        schema, types = op.schema, op.typing.types if is_typed else {}
        late = required_after_default(schema)
        arguments = (
            replace(a, takes_none=True, default=_NONE) if a in late else a for a in schema.arguments
        )
        parameters = [self.parameter(a, types.get(a.name, "")) for a in arguments]
        positional = sum(not argument.is_keyword_only for argument in schema.arguments)
        if "out" in op.variants:
            parameters.append(self.out_parameter(schema))
        if positional < len(parameters):
            parameters.insert(positional, "*")
        returns = [
            self.annotation(r.type, False, op.rules.may_be_none(r), types.get(r.name, ""))
            for r in op.visible_returns
        ]
        returned = f"{self.builtin('tuple')}[{', '.join(returns)}]" if len(returns) > 1 else None
        closing = f") -> {returned or next(iter(returns), 'None')}:"
        return text.wrap(f"def {name}(", parameters, closing)

    def out_parameter(self, schema: Schema) -> str:
        tensors = [f"{self.names['torch']}.Tensor"] * len(schema.returns)
        several = f"{self.builtin('tuple')}[{', '.join(tensors)}]"
        return f"out: {several if tensors[1:] else tensors[0]} | None = None"

    def forwarded(self, op: Op) -> list[str]:
        """The arguments, passed on to a function of the same signature."""
        names = [(text.identifier(a.name), a.is_keyword_only) for a in op.schema.arguments]
        if "out" in op.variants:
            names.append(("out", True))
        return [f"{name}={name}" if by_keyword else name for name, by_keyword in names]

    def parameter(self, value: Value, tensor_type: str = "") -> str:
        annotation = self.annotation(value.type, True, value.takes_none, tensor_type)
        declared = f"{text.identifier(value.name)}: {annotation}"
        if value.default is None:
            return declared
        default = value.default.value
        if isinstance(default, tuple) and not value.default.text.startswith("["):
            default = default[0]
        return f"{declared} = {text.literal(default, self.names['torch'])}"

    def builtin(self, name: str) -> str:
        self.needs_builtins |= name in self.defined
        return f"{self.names['builtins']}.{name}" if name in self.defined else name

    def annotation(
        self, type_: Type, is_argument: bool, may_be_none: bool = False, tensor_type: str = ""
    ) -> str:
        if isinstance(type_, OptionalType):
            return self.annotation(type_.element, is_argument, True, tensor_type)
        if not isinstance(type_, BaseType):
            element = self.annotation(type_.element, is_argument, tensor_type=tensor_type)
            options = [element] if is_argument and type_.size else []
            container = self.names["Sequence"] if is_argument else self.builtin("list")
            options.append(f"{container}[{element}]")
        elif tensor_type:
            options = [tensor_type]
            if is_argument:
                options.append(f"{self.names['torch']}.Tensor")
        elif type_.name in _TORCH_TYPES:
            options = [f"{self.names['torch']}.{_TORCH_TYPES[type_.name]}"]
            if is_argument and type_.name == "Device":
                options.append(self.builtin("str"))
        elif type_.name == "Scalar":
            options = list(map(self.builtin, ("int", "float", "complex")))
        else:
            options = [self.builtin(_BUILTINS[type_.name])]
        return " | ".join([*options, "None"] if may_be_none else options)
