"""`tensors`, `scratch`, `dtypes`, `require`, `strided`, `host_ok` and `structured`."""

from __future__ import annotations

import ast
from dataclasses import replace

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.devices import DEVICES
from opgen.model.dtypes import DTYPES, find_dtype
from opgen.model.expr import Kind
from opgen.model.project import Rules, TensorRule
from opgen.model.schema import BaseType, Schema, Value
from opgen.spec import keys
from opgen.spec.analysis.expressions import Checker, Scope
from opgen.spec.analysis.fields import Fields, read_fields, texts
from opgen.spec.analysis.items import group_lists, warn_of_list_rules
from opgen.spec.analysis.names import (
    Variables,
    check_axes_stay,
    check_new_name,
    read_axes,
    with_lets,
)
from opgen.spec.analysis.rule import RuleChecker
from opgen.spec.analysis.signature import find_name, find_value, split_names
from opgen.spec.diagnostics import Diagnostics, Mistake, suggest
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.expression import Expression, parse_expression


def read_rules(
    fields: Fields, schema: Schema, saved: tuple[str, ...], diagnostics: Diagnostics
) -> tuple[Rules, Scope]:
    before = len(diagnostics.mistakes)
    written = _parse_rules(fields, schema, diagnostics)
    lets = {name.value: " ".join(text.value.split()) for name, text in fields.pairs("let")}
    of_inputs = [written[a.name] for a in schema.arguments if a.name in written]
    variables = Variables(of_inputs, [*schema.values, *lets], diagnostics)
    may_have_lost_names = fields.malformed - (keys.OP.keys.keys() - {"tensors", "let"})
    is_split = fields.table("tensors") is not None and not written
    is_complete = len(diagnostics.mistakes) == before and not may_have_lost_names and not is_split
    axes = read_axes(fields, schema, diagnostics)
    scope = Scope(schema, variables.shared, is_complete, axes=axes, of_items=variables.of_items)
    scope = with_lets(fields, scope, diagnostics)
    scratch = _parse_scratch(fields, [*schema.values, *lets, *variables.kinds], diagnostics)
    written |= scratch

    checked: dict[str, TensorRule] = {}
    inputs: dict[str, TensorRule] = {}
    likes: dict[str, set[str]] = {}
    allocated = (*schema.returns, *(Value(name, BaseType("Tensor"), name) for name in scratch))
    for value in (*_in_reading_order(schema, written), *allocated):
        if expression := written.get(value.name):
            with diagnostics.collect():
                own = replace(scope, has_needs_grad=value.name in (*saved, *scratch))
                checker = RuleChecker(expression, own, variables, value, inputs)
                checked[value.name], likes[value.name] = checker.entry(), checker.lists
                if value in schema.arguments:
                    inputs[value.name] = checked[value.name]
            if value.name not in checked and value in schema.arguments:
                scope = replace(scope, is_complete=False)

    check_axes_stay(fields, inputs, diagnostics)
    rules = Rules(
        inputs=_in_binding_order(inputs, schema, written, scope, diagnostics),
        results={v.name: checked[v.name] for v in schema.fresh_returns if v.name in checked},
        variables=variables.kinds,
        dtypes=read_dtypes(fields, scope, diagnostics),
        require=read_conditions(fields, "require", scope, diagnostics),
        strided=_read_strided(fields, schema, inputs, diagnostics),
        scratch={name: checked[name] for name in scratch if name in checked},
        lets=lets,
        axes=axes,
        item_shape=variables.item_shape,
        host_ok=_read_host_ok(fields, schema, diagnostics),
    )
    if not scope.is_complete:
        return rules, scope
    _check_results(fields, schema, rules, written, diagnostics)
    places = {name: expression.text.position for name, expression in written.items()}
    warn_of_list_rules(schema, rules, places, diagnostics)
    groups = group_lists(schema, rules, variables.of_items, likes, places, diagnostics)
    return replace(rules, item_groups=groups), scope


def _parse_scratch(
    fields: Fields, taken: list[str], diagnostics: Diagnostics
) -> dict[str, Expression]:
    written: dict[str, Expression] = {}
    for key, text in fields.pairs("scratch"):
        for name in split_names(key):
            with diagnostics.collect():
                check_new_name(name, [*taken, *written])
                written[name.value] = parse_expression(text)
    return written


def _parse_rules(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> dict[str, Expression]:
    tensors = [value for value in schema.values.values() if value.holds_tensors]
    counts = [result for result in schema.returns if result.base in ("int", "SymInt")]
    written: dict[str, Expression] = {}
    for key, text in fields.pairs("tensors"):
        for name in split_names(key):
            with diagnostics.collect():
                value = find_value(name, tensors + counts, "a tensor argument or return")
                if value.name in written:
                    raise Mistake(name.position, f"'{value.name}' has two rules", "keep one")
                written[value.name] = parse_expression(text)
    return written


def _in_reading_order(schema: Schema, written: dict[str, Expression]) -> list[Value]:
    """An input that is `like` another shares its rule, which must be read first."""
    sources: dict[str, set[str | None]] = {argument.name: set() for argument in schema.arguments}
    for name in sources.keys() & written.keys():
        for node in ast.walk(written[name].tree):
            match node:
                case ast.Call(func=ast.Name(id="like"), args=[ast.Name() as source]):
                    sources[name].add(find_name(written[name].name(source), sources))
    ordered: list[Value] = []
    while sources:
        ready = [name for name in sources if sources[name].isdisjoint(sources)]
        if not ready:  # the rest are like each other, so any may go first
            ready = [next(iter(sources))]
        for name in ready:
            ordered.append(schema.values[name])
            del sources[name]
    return ordered


def _in_binding_order(
    inputs: dict[str, TensorRule],
    schema: Schema,
    written: dict[str, Expression],
    scope: Scope,
    diagnostics: Diagnostics,
) -> dict[str, TensorRule]:
    """Inputs with one certain form go first, so that their dims can settle the others' choices."""

    def is_uncertain(name: str) -> bool:
        value: Value = schema.values[name]
        return value.is_optional or value.is_list or not isinstance(inputs[name].rule, r.Form)

    def rank(name: str) -> tuple[bool, bool, bool]:
        nodes = (node for expr in r.expressions(inputs[name].rule) for node in expr.walk())
        has_axis = any(isinstance(node, e.WrappedAxis) for node in nodes)
        return inputs[name].is_each, has_axis, is_uncertain(name)

    waiting = sorted(inputs, key=rank)
    ordered: dict[str, TensorRule] = {}
    bound: set[str] = set()
    while waiting:
        ready = next((n for n in waiting if _needed_to_bind(inputs[n].rule) <= bound), None)
        name = ready or waiting[0]
        if ready is None and scope.is_complete:
            missing = min(_needed_to_bind(inputs[name].rule) - bound)
            message = f"this rule depends on '{missing}' before any input binds it"
            diagnostics.error(written[name].text.position, message, "bind it in another input")
        waiting.remove(name)
        ordered[name] = inputs[name]
        bound |= {v.name for form in r.forms(inputs[name].rule) for v in form.variables}
    return ordered


def _needed_to_bind(rule: r.Rule) -> set[str]:
    early = [x for x in r.expressions(rule) if not r.is_computed(x) and not isinstance(x, e.Affine)]
    return {node.name for expr in early for node in expr.walk() if isinstance(node, e.Variable)}


def read_dtypes(
    fields: Fields, scope: Scope, diagnostics: Diagnostics
) -> dict[str, tuple[str, ...]]:
    if "dtypes" not in fields:
        return {}
    table = fields.table("dtypes")
    entries = table.entries if table else [(Text("T", fields.at("dtypes")), fields.nodes["dtypes"])]
    kinds = {**scope.variables, **scope.of_items}
    variables = [name for name, kind in kinds.items() if kind is Kind.DTYPE]
    dtypes: dict[str, tuple[str, ...]] = {}
    for key, node in entries:
        found = []
        for text in texts(node):
            if dtype := find_dtype(text.value):
                found.append(dtype)
            else:
                message = f"'{text.value}' is not a dtype"
                diagnostics.error(text.position, message, suggest(text.value, DTYPES))
        if not scope.is_complete:
            continue
        if not texts(node) and "dtypes" not in fields.malformed:
            diagnostics.error(node.position, "no dtype is allowed", "list one, such as float32")
        for name in split_names(key):
            if name.value not in variables:
                message = f"no input's rule has the dtype variable '{name.value}'"
                hint = f"give an input a rule such as `{name.value}[...]` under `tensors`"
                if name.value in DEVICES:
                    hint = "give that device a list under `dispatch`, whose kernels take `dtypes`"
                diagnostics.error(name.position, message, hint)
            dtypes[name.value] = tuple(dict.fromkeys(found))
    return dtypes


def read_conditions(
    fields: Fields, key: str, scope: Scope, diagnostics: Diagnostics
) -> tuple[r.Condition, ...]:
    conditions = []
    for item in fields.items(key):
        with diagnostics.collect():
            text, message = item, ""
            if not isinstance(item, Text):
                written = read_fields(item, keys.CONDITION, diagnostics)
                text, message = written.nodes.get("condition", item), written.word("message")
            if not isinstance(text, Text):
                continue  # already reported
            expression = parse_expression(text)
            expr = Checker(expression, scope).expect(expression.tree, Kind.BOOL)
            conditions.append(r.Condition(expr, str(expression), " ".join(message.split())))
    return tuple(conditions)


def _read_strided(
    fields: Fields, schema: Schema, inputs: dict[str, TensorRule], diagnostics: Diagnostics
) -> frozenset[str]:
    listed = _tensor_arguments(fields, "strided", schema, diagnostics)
    for name, text in listed.items():
        if name in inputs and inputs[name].arrangement:
            message = f"'{name}' can't both arrive in its rule's layout and keep its strides"
            diagnostics.error(text.position, message, "remove one of the two")
    return frozenset(listed)


def _read_host_ok(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> frozenset[str]:
    listed = _tensor_arguments(fields, "host_ok", schema, diagnostics)
    others = [a for a in schema.tensor_arguments if not a.is_optional and a.name not in listed]
    if listed and not others:
        hint = "leave a required tensor out of `host_ok`"
        diagnostics.error(fields.at("host_ok"), "no tensor is left to say which device it is", hint)
    return frozenset(listed)


def _tensor_arguments(
    fields: Fields, key: str, schema: Schema, diagnostics: Diagnostics
) -> dict[str, Text]:
    names = {}
    for text in fields.texts(key):
        with diagnostics.collect():
            names[find_value(text, schema.tensor_arguments, "a tensor argument").name] = text
    return names


def _check_results(
    fields: Fields,
    schema: Schema,
    rules: Rules,
    written: dict[str, Expression],
    diagnostics: Diagnostics,
) -> None:
    is_structured = fields.flag("structured")
    tensors = [result.name for result in schema.fresh_returns if result.holds_tensors]
    missing = [name for name in tensors if name not in written]
    if missing and (is_structured or rules.has_count or len(missing) < len(tensors)):
        why = "opgen allocates for a structured op" if is_structured else "another return has one"
        place = fields.at("tensors" if "tensors" in fields else "structured")
        hint = f"add `{missing[0]}: ...` under `tensors`"
        diagnostics.error(place, f"'{missing[0]}' needs a rule, since {why}", hint)
    if is_structured and len(tensors) < len(schema.fresh_returns):
        message = "a structured op can return only tensors"
        diagnostics.error(fields.at("structured"), message, "let the kernel return its outputs")
    for name, entry in {**rules.results, **rules.scratch}.items():
        place, is_allocated = written[name].text.position, is_structured or name in rules.scratch
        if is_allocated and any(form.is_dynamic for form in r.forms(entry.rule)):
            message = "opgen can't allocate a result of a data-dependent length"
            diagnostics.error(place, message, "remove `structured`, and let the kernel make it")
        if not is_allocated and any(isinstance(one, r.Filled) for one in r.branches(entry.rule)):
            message = (
                "only an output that opgen allocates can start as zeros, at a value or as a copy"
            )
            diagnostics.error(place, message, "add `structured: true`, or keep the rule inside")
