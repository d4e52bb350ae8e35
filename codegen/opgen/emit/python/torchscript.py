"""`_generated/_torchscript.py`: each wrapper again, in the Python that TorchScript takes."""

from __future__ import annotations

import re
from dataclasses import replace

from opgen.emit.python import text
from opgen.emit.python.signatures import (
    Signatures,
    function_name,
    required_after_default,
    wrapped_ops,
)
from opgen.emit.python.wrappers import prelude
from opgen.emit.templating import render
from opgen.lowering.torchscript import mutates_list, script_alias
from opgen.model.project import Op, Project
from opgen.model.schema import BaseType, Default, ListType, OptionalType, Type, Value


def module(project: Project) -> str:
    writer = _Writer(project)
    functions = [writer.function(op) for op in wrapped_ops(project) if not op.typing.types]
    definitions = " ".join(str(function["definition"]) for function in functions)
    # TorchScript reads a list's length from the name, and torch exports only some of them.
    lengths = sorted(set(re.findall(r"\bBroadcastingList(\d+)\[", definitions)))
    imported = [f"BroadcastingList1 as BroadcastingList{length}" for length in lengths]
    return render(
        "python/torchscript.py",
        torch=writer.torch,
        annotations=[*imported, "Optional"] if "Optional[" in definitions else imported,
        functions=functions,
    )


def _is_repeated(type_: Type) -> bool:
    """Whether one number may stand for the whole list."""
    if not isinstance(type_, ListType) or str(type_.element) not in ("int", "SymInt", "float"):
        return False
    return bool(type_.size)


def _has_late_default(value: Value) -> bool:
    """A signature can give such a list only one number as its default. The body gives others."""
    default = value.default and value.default.value
    is_uneven = isinstance(default, tuple) and default != default[:1] * value.list_size
    return _is_repeated(value.required_type) and (is_uneven or default == ())


class _Writer:
    def __init__(self, project: Project) -> None:
        self.project, self.signatures = project, Signatures(project)
        self.signatures.defined = set()  # no function here hides a builtin
        self.torch = self.signatures.names["torch"]

    def function(self, op: Op) -> dict[str, object]:
        """TorchScript takes no default after `*`, so only required keywords stand there."""
        schema, late = op.schema, required_after_default(op.schema)
        last = [a for a in schema.arguments if a.is_keyword_only and a.default is None]
        parameters = [self.parameter(a, a in late) for a in schema.arguments if a not in last]
        body = prelude(self.signatures, op)
        for argument in filter(_has_late_default, schema.arguments):
            name, default = text.identifier(argument.name), argument.default
            assert default and isinstance(default.value, tuple)
            items = ", ".join(map(text.literal, default.value))
            element = self.annotation(argument.layers[-1])
            typed = f"{self.torch}.jit.annotate(list[{element}], [{items}])"
            body += text.block(f"if {name} is None", [f"{name} = {typed}"])
        names = [text.identifier(argument.name) for argument in schema.arguments]
        if variant := op.variants.get("out"):
            parameters.append(self.signatures.out_parameter(schema))
            count = len(schema.returns)
            outs = [f"out[{index}]" for index in range(count)] if count > 1 else ["out"]
            body += text.block("if out is not None", self.call(variant, names + outs))
        parameters += ["*", *(self.parameter(argument) for argument in last)] if last else []
        return {
            "definition": text.wrap(f"def script_{function_name(op)}(", parameters, "):"),
            "body": [*body, *self.call(op, names)],
        }

    def call(self, op: Op, given: list[str]) -> list[str]:
        schema = script_alias(self.project, op) or op.schema
        given = [*given, f"{self.torch}.empty(0)"] if mutates_list(op) else given
        arguments = [
            f"{argument.name}={value}" if argument.is_keyword_only else value
            for argument, value in zip(schema.arguments, given, strict=True)
        ]
        namespace = text.attribute(f"{self.torch}.ops", self.project.namespace)
        call = text.wrap(f"{namespace}.{schema.name}(", arguments, ")", indent=15)
        return self.signatures.returning(op, call)

    def parameter(self, value: Value, is_late: bool = False) -> str:
        if is_late or _has_late_default(value):
            value = replace(value, takes_none=True, default=Default("None", None))
        type_ = OptionalType(value.required_type) if value.takes_none else value.type
        declared = f"{text.identifier(value.name)}: {self.annotation(type_)}"
        if value.default is None:
            return declared
        default = value.default.value
        if isinstance(default, tuple) and _is_repeated(value.required_type):
            default = default[0]
        if value.base == "Device" and default:
            return f"{declared} = {self.torch}.device({text.literal(default)})"
        return f"{declared} = {text.literal(default, self.torch)}"

    def annotation(self, type_: Type) -> str:
        if isinstance(type_, OptionalType):
            return f"Optional[{self.annotation(type_.element)}]"
        if not isinstance(type_, BaseType):
            element = self.annotation(type_.element)
            container = f"BroadcastingList{type_.size}" if _is_repeated(type_) else "list"
            return f"{container}[{element}]"
        if type_.name in ("ScalarType", "Layout", "MemoryFormat"):
            return "int"
        return self.signatures.annotation(type_, is_argument=False)
