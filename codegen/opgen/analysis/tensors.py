"""`tensors`, `dtypes`, `require`, `strided` and `structured`."""

from __future__ import annotations

import ast

from opgen import keys
from opgen.analysis.expressions import Checker, Scope
from opgen.analysis.fields import Fields, texts
from opgen.analysis.rule import RuleChecker, bare_names
from opgen.analysis.signature import find_name, find_value, split_names
from opgen.diagnostics import Diagnostics, Mistake, suggest
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.dtypes import ALIASES, DTYPES, find_dtype
from opgen.model.expr import Kind
from opgen.model.project import Condition, Rules, TensorRule
from opgen.model.schema import Schema, Value
from opgen.syntax.document import Text
from opgen.syntax.expression import Expression, parse_expression

_VARIABLE_KINDS = {Kind.INT: "a dim", Kind.INTS: "a group of dims", Kind.DTYPE: "a dtype"}


def read_rules(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> tuple[Rules, Scope]:
    before = len(diagnostics.mistakes)
    written = _parse_rules(fields, schema, diagnostics)
    variables = _find_variables(written, schema, diagnostics)
    may_have_lost_rules = fields.malformed - (keys.OP.keys.keys() - {"tensors"})
    is_split = fields.table("tensors") is not None and not written
    is_complete = len(diagnostics.mistakes) == before and not may_have_lost_rules and not is_split
    scope = Scope(schema, variables, is_complete)

    checked: dict[str, TensorRule] = {}
    inputs: dict[str, TensorRule] = {}
    for value in (*_in_reading_order(schema, written), *schema.returns):
        if expression := written.get(value.name):
            with diagnostics.collect():
                rule = RuleChecker(expression, scope, value, inputs).rule(expression.tree)
                checked[value.name] = TensorRule(rule, str(expression))
                if value in schema.arguments:
                    inputs[value.name] = checked[value.name]
            if value.name not in checked and value in schema.arguments:
                scope = Scope(schema, variables, is_complete=False)

    rules = Rules(
        inputs=_in_binding_order(inputs, schema, written, scope, diagnostics),
        results={v.name: checked[v.name] for v in schema.fresh_returns if v.name in checked},
        variables=variables,
        dtypes=_read_dtypes(fields, scope, diagnostics),
        require=_read_conditions(fields, scope, diagnostics),
        strided=_read_strided(fields, schema, diagnostics),
    )
    if scope.is_complete:
        _check_results(fields, schema, rules, written, diagnostics)
    return rules, scope


def _parse_rules(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> dict[str, Expression]:
    tensors = [value for value in schema.values.values() if value.holds_tensors]
    written: dict[str, Expression] = {}
    for key, text in fields.pairs("tensors"):
        for name in split_names(key):
            with diagnostics.collect():
                value = find_value(name, tensors, "a tensor argument or return")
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
        # Inputs that are like each other have no first.
        ready = [name for name in sources if sources[name].isdisjoint(sources)] or [*sources][:1]
        for name in ready:
            ordered.append(schema.values[name])
            del sources[name]
    return ordered


def _find_variables(
    written: dict[str, Expression], schema: Schema, diagnostics: Diagnostics
) -> dict[str, Kind]:
    variables: dict[str, Kind] = {}
    for expression in filter(None, (written.get(argument.name) for argument in schema.arguments)):
        for node, kind in bare_names(expression, schema):
            name = expression.name(node)
            with diagnostics.collect():
                if not name.isascii() or name.startswith("__"):
                    raise expression.mistake(node, f"'{name}' can't name a variable", "use letters")
                # Taken for a variable, a mistyped `flaot32` would let every dtype through.
                if kind is Kind.DTYPE and len(name) > 1 and name[0].islower() and name.islower():
                    hint = f"{suggest(name, [*DTYPES, *ALIASES])} (a variable starts in upper case)"
                    raise expression.mistake(node, f"'{name}' is not a dtype", hint)
                if (first := variables.setdefault(name, kind)) is not kind:
                    message = f"'{name}' is {_VARIABLE_KINDS[first]} elsewhere"
                    raise expression.mistake(node, message, "use another name")
    return variables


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

    waiting = sorted(inputs, key=is_uncertain)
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
        for form in r.forms(inputs[name].rule):
            bound |= {
                part.name for part in (form.dtype, *form.axes) if isinstance(part, e.Variable)
            }
    return ordered


def _needed_to_bind(rule: r.Rule) -> set[str]:
    early = [expr for expr in r.expressions(rule) if not r.is_computed(expr)]
    return {node.name for expr in early for node in expr.walk() if isinstance(node, e.Variable)}


def _read_dtypes(
    fields: Fields, scope: Scope, diagnostics: Diagnostics
) -> dict[str, tuple[str, ...]]:
    if "dtypes" not in fields:
        return {}
    table = fields.table("dtypes")
    entries = table.entries if table else [(Text("T", fields.at("dtypes")), fields.nodes["dtypes"])]
    variables = [name for name, kind in scope.variables.items() if kind is Kind.DTYPE]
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
                diagnostics.error(name.position, message, hint)
            dtypes[name.value] = tuple(dict.fromkeys(found))
    return dtypes


def _read_conditions(
    fields: Fields, scope: Scope, diagnostics: Diagnostics
) -> tuple[Condition, ...]:
    conditions = []
    for text in fields.texts("require"):
        with diagnostics.collect():
            expression = parse_expression(text)
            expr = Checker(expression, scope).expect(expression.tree, Kind.BOOL)
            conditions.append(Condition(expr, str(expression)))
    return tuple(conditions)


def _read_strided(fields: Fields, schema: Schema, diagnostics: Diagnostics) -> frozenset[str]:
    names = set()
    for text in fields.texts("strided"):
        with diagnostics.collect():
            names.add(find_value(text, schema.tensor_arguments, "a tensor argument").name)
    return frozenset(names)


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
    if missing and (is_structured or len(missing) < len(tensors)):
        why = "opgen allocates for a structured op" if is_structured else "another return has one"
        place = fields.at("tensors" if "tensors" in fields else "structured")
        hint = f"add `{missing[0]}: ...` under `tensors`"
        diagnostics.error(place, f"'{missing[0]}' needs a rule, since {why}", hint)
    if is_structured and len(tensors) < len(schema.fresh_returns):
        message = "a structured op can return only tensors"
        diagnostics.error(fields.at("structured"), message, "let the kernel return its outputs")
    for name, entry in rules.results.items():
        place = written[name].text.position
        if is_structured and any(form.is_dynamic for form in r.forms(entry.rule)):
            message = "opgen can't allocate a result of a data-dependent length"
            diagnostics.error(place, message, "remove `structured`, and let the kernel return it")
        if not is_structured and _starts_as_zeros(entry.rule):
            message = "only an output that opgen allocates can start as zeros"
            diagnostics.error(place, message, "add `structured: true`, or remove `zeros`")


def _starts_as_zeros(rule: r.Rule) -> bool:
    if isinstance(rule, r.Conditional):
        return _starts_as_zeros(rule.then) or _starts_as_zeros(rule.otherwise)
    return isinstance(rule, r.Zeros)
