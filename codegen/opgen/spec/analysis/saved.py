"""`saved`, and the hidden arguments that tell a kernel `needs_grad`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import Rules
from opgen.model.schema import BaseType, Default, Schema, Value
from opgen.spec import limits
from opgen.spec.analysis.fields import Fields
from opgen.spec.analysis.signature import find_name, find_value
from opgen.spec.diagnostics import Diagnostics
from opgen.spec.syntax.document import Items, Node, Table, Text

_NEEDS_GRAD = re.compile(r"\bneeds_grad\s*\([\s(]*(\w+)")


def read_saved(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> tuple[str, ...]:
    tensors = [result for result in schema.fresh_returns if result.holds_tensors]
    names = set()
    for text in fields.texts("saved"):
        with diagnostics.collect():
            names.add(find_value(text, tensors, "a new tensor that the op returns").name)
    if names and len(names) == len(schema.returns) and not schema.mutated:
        hint = "list only the results that callers don't need"
        diagnostics.error(fields.at("saved"), "the function would return nothing", hint)
    return tuple(result.name for result in tensors if result.name in names)


def with_flags(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> Schema:
    """Add a hidden `bool` for each tensor whose `needs_grad` the forward pass reads.

    Every expression is checked against the schema, so this must look at their text first.
    """
    nodes = (fields.nodes.get(key) for key in ("dispatch", "tensors", "scratch"))
    texts = " ".join(text for node in nodes for text in _texts_in(node))
    tensors = [argument.name for argument in schema.tensor_arguments]
    asked = {find_name(word, tensors) for word in _NEEDS_GRAD.findall(texts)}
    arguments = list(schema.arguments)
    for tensor in (name for name in tensors if name in asked):
        name = f"needs_grad_{tensor}"
        while name in (*schema.values, *(one.name for one in arguments), *texts.split()):
            name += "_"
        default, by_keyword = Default("False", False), arguments[-1].is_keyword_only
        arguments.append(Value(name, BaseType("bool"), name, default, by_keyword, flag_of=tensor))
    if len(arguments) > limits.MAX_ARGUMENTS:
        limit = f"the limit of {limits.MAX_ARGUMENTS} arguments"
        message = f"with one for each `needs_grad`, the op is past {limit}"
        diagnostics.error(fields.at("func"), message, "pass some in a list")
    return replace(schema, arguments=tuple(arguments))


def _texts_in(node: Node | None) -> Iterator[str]:
    match node:
        case Text():
            yield node.value
        case Items():
            yield from (text for item in node.items for text in _texts_in(item))
        case Table():
            yield from (text for _, value in node.entries for text in _texts_in(value))


def results_there_for(tensor: str, schema: Schema, rules: Rules) -> set[str]:
    """The results that can't be None in a call that records a derivative by `tensor`."""
    if tensor not in schema.flags:
        return set()
    flag = e.ValueRef(e.Kind.BOOL, schema.flags[tensor])

    def outcomes(test: e.Expr) -> set[bool]:
        match test:
            case e.Unary(operator="not"):
                return {not one for one in outcomes(test.operand)}
            case e.Binary(operator="and" | "or"):
                join = all if test.operator == "and" else any
                return {join([a, b]) for a in outcomes(test.left) for b in outcomes(test.right)}
        return {True} if test == flag else {True, False}

    def is_there(rule: r.Rule) -> bool:
        if isinstance(rule, r.Conditional):
            return all(
                is_there(rule.then if one else rule.otherwise) for one in outcomes(rule.test)
            )
        return rule != r.Absent()

    return {name for name, entry in rules.results.items() if is_there(entry.rule)}
