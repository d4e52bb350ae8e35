"""`batchable`, and what else the rules let vmap fold."""

from __future__ import annotations

import string

from opgen.analysis.expressions import Scope
from opgen.analysis.fields import Fields
from opgen.diagnostics import Diagnostics, suggest
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Kind
from opgen.model.project import Batching, Fold, Rules
from opgen.model.schema import Schema


def read_batching(fields: Fields, scope: Scope, rules: Rules, diagnostics: Diagnostics) -> Batching:
    schema = scope.schema
    dims = [name for name in rules.dims if name != "..."]
    obstacle = _obstacle(schema, rules)
    # One more dim would give an axis another meaning, unless vmap knows of it and can shift it.
    fixes_rank = undeclared_axis(schema, rules) or _axis_in_checks(rules)
    folds = {}
    for text in fields.texts("batchable"):
        name = text.value.removeprefix("*")
        if name not in dims:
            if name != "..." and scope.is_complete:
                message = f"'{name}' is not a dim of any input"
                diagnostics.error(text.position, message, suggest(name, dims))
            continue
        is_group = rules.variables[name] is Kind.INTS
        fold = obstacle or (is_group and fixes_rank) or _fold(name, schema, rules)
        if isinstance(fold, Fold):
            folds[name] = fold
        else:
            message = f"vmap can't fold its batch into {name}, since {fold}"
            hint = "it loops instead; remove this name, or list it under `shardable`"
            diagnostics.warn(text.position, message, hint)
    return Batching(
        tuple(folds.values()), {} if obstacle or fixes_rank else _core_ranks(schema, rules)
    )


def _obstacle(schema: Schema, rules: Rules) -> str:
    """What keeps vmap from folding any dim."""
    if schema.mutated:
        return "the op mutates"
    if len(rules.results) != len(schema.returns):
        return "a return has no rule"
    if rules.is_dynamic:
        return "a result's length depends on the data"
    return "a rule or condition reads a tensor's shape or strides" * _reads_layout(rules)


def _axis_in_checks(rules: Rules) -> str:
    axes = (node.argument.name for node in rules.expressions if isinstance(node, e.WrappedAxis))
    return next((f"a rule or condition reads the axis '{name}'" for name in axes), "")


def undeclared_axis(schema: Schema, rules: Rules) -> str:
    """By its name, such as `dim`, `axis` or `start_dim`. One that a rule uses is a size."""
    entries = (*rules.inputs.values(), *rules.results.values())
    nodes = (
        node for entry in entries for expr in r.expressions(entry.rule) for node in expr.walk()
    )
    sizes = {node.name for node in nodes if isinstance(node, e.ValueRef)}
    names = (
        argument.name
        for argument in schema.arguments
        if argument.base in ("int", "SymInt") and argument.name not in (*sizes, *rules.axes)
        for word in argument.name.split("_")
        if word.rstrip(string.digits).lower() in ("dim", "dims", "axis", "axes")
    )
    return next((f"'{name}' may be an axis, and is not under `axes`" for name in names), "")


def _reads_layout(rules: Rules) -> bool:
    """Whether a check looks at a tensor as a whole, which folding would change."""
    return any(
        isinstance(node, e.Property) and node.name not in ("dtype", "device")
        for node in rules.expressions
    )


def _forms(name: str, rules: Rules) -> list[r.Form] | None:
    entry = rules.get(name)
    if entry is None:
        return None
    found: list[r.Form] = []
    for leaf in r.leaves(entry.rule):
        if isinstance(leaf, r.Form):
            found.append(leaf)
        elif isinstance(leaf, r.Like):
            if (source := _forms(leaf.name, rules)) is None:
                return None
            found += source
    return found


def _position(dim: e.Variable, form: r.Form) -> int | None:
    """Counted from the front, or from the back where a varying number of dims comes first."""
    if form.axes.count(dim) != 1:
        return None
    index = form.axes.index(dim)
    if all(map(r.is_single, form.axes[:index])):
        return index
    is_fixed = dim.kind is Kind.INT and all(map(r.is_single, form.axes[index + 1 :]))
    return index - len(form.axes) if is_fixed else None


def _fold(name: str, schema: Schema, rules: Rules) -> Fold | str:
    """Or why there is none."""
    dim = e.Variable(rules.variables[name], name)
    if dim in rules.expressions:
        return "a rule or condition computes with it"
    places: dict[str, int] = {}
    for value in schema.values.values():
        forms = _forms(value.name, rules) or []
        if value in schema.arguments and not any(dim in form.axes for form in forms):
            continue
        positions = {_position(dim, form) for form in forms}
        position = positions.pop() if len(positions) == 1 else None
        if value.is_list:
            return f"'{value.name}' is a list"
        if position is None:
            return f"'{value.name}' doesn't have it once, at a fixed place"
        places[value.name] = position
    results = tuple(places.pop(result.name) for result in schema.returns)
    return Fold(name, places, results, is_group=dim.kind is Kind.INTS)


def _core_ranks(schema: Schema, rules: Rules) -> dict[str, int]:
    ranks: dict[str, int] = {}
    for value in schema.values.values():
        forms = _forms(value.name, rules) or []
        if value in schema.returns:
            if not forms or not all(form.broadcasts for form in forms) or value.is_list:
                return {}
        elif any(form.broadcasts for form in forms):
            counts = {len(form.axes) - 1 for form in forms}
            is_plain = all(f.broadcasts and all(map(r.is_single, f.axes[1:])) for f in forms)
            if len(counts) > 1 or not is_plain or value.is_list:
                return {}
            ranks[value.name] = counts.pop()
    return ranks
