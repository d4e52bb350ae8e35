"""Which ops TorchScript would get wrong, or refuse, by their own schemas."""

from __future__ import annotations

import keyword
from dataclasses import replace

from opgen.lowering.names import spell_all, unused
from opgen.model.project import Op, Project
from opgen.model.schema import Alias, BaseType, Schema, Type, Value

_TRACED_ITEMS = ("Tensor", "int", "SymInt", "float", "bool")
_TRACED = (*_TRACED_ITEMS, "str", "Scalar", "ScalarType", "Layout", "MemoryFormat")


def script_alias(project: Project, op: Op) -> Schema | None:
    """A second name for the op, with every argument by position.

    A saved program is Python text, which picks an overload by its arguments alone.
    """
    schema = op.schema.with_named_aliases()
    words = [schema.name, *(a.name for a in schema.arguments if a.is_keyword_only)]
    is_unclear = any(map(schema.looks_like, project.overloads[schema.name]))
    is_unknown = any(value.base == "SymBool" for value in schema.values.values())
    if not (is_unclear or is_unknown or any(map(keyword.iskeyword, words)) or mutates_list(op)):
        return None
    names = spell_all((argument.name for argument in schema.arguments), keyword.iskeyword)
    arguments = [Value(names[a.name], _known(a.type), names[a.name]) for a in schema.arguments]
    if mutates_list(op):
        # TorchScript sees no write to a list's items. This says that any listed tensor may change.
        name = unused("anything", {*names.values()})
        escapes = Alias("(anything! -> *)", frozenset(["anything"]), is_write=True)
        arguments.append(Value(name, BaseType("Tensor", escapes), name))
    name = f"_opgen_script_{schema.flat_name}"
    returns = (replace(result, type=_known(result.type)) for result in schema.returns)
    return Schema(name, "", tuple(arguments), tuple(returns))


def _known(type_: Type) -> Type:
    """TorchScript has no SymBool."""
    if isinstance(type_, BaseType):
        return BaseType("bool") if type_.name == "SymBool" else type_
    return replace(type_, element=_known(type_.element))


def mutates_list(op: Op) -> bool:
    return any(argument.is_list for argument in op.schema.mutated)


def is_traced_by_torch(project: Project, op: Op) -> bool:
    """Whether the tracer that torch has for all custom ops will do."""
    for argument in op.schema.arguments:
        is_known = argument.base in (_TRACED_ITEMS if argument.is_list else _TRACED)
        if not is_known or len(argument.layers) > 2 + (argument.is_optional and argument.is_list):
            return False
    is_plain = (r.holds_tensors and not r.has_optional_items for r in op.schema.returns)
    may_be_none = any(map(op.rules.may_be_none, op.schema.returns))
    return all(is_plain) and not may_be_none and script_alias(project, op) is None
