"""`batchable`, and what else the rules let vmap fold."""

from __future__ import annotations

import string

from opgen.analysis.expressions import Scope
from opgen.analysis.fields import Fields
from opgen.diagnostics import Diagnostics, suggest
from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.expr import Expr, Kind
from opgen.model.project import Batching, Fold, Rules
from opgen.model.schema import Schema


def read_batching(fields: Fields, scope: Scope, rules: Rules, diagnostics: Diagnostics) -> Batching:
    schema = scope.schema
    dims = [name for name in rules.dims if name != "..."]
    wanted = []
    for text in fields.texts("batchable"):
        name = text.value.removeprefix("*")
        if name in dims:
            wanted.append(name)
        elif name != "..." and scope.is_complete:
            message = f"'{name}' is not a dim of any input"
            diagnostics.error(text.position, message, suggest(name, dims))
    has_all_rules = len(rules.results) == len(schema.returns)
    if schema.mutated or not has_all_rules or _reads_layout(rules):
        return Batching()
    folds = tuple(filter(None, (_fold(name, schema, rules) for name in dict.fromkeys(wanted))))
    if _may_take_an_axis(schema, rules):  # which would be another one, once a dim is added
        return Batching(tuple(fold for fold in folds if not fold.is_group))
    return Batching(folds, _core_ranks(schema, rules))


def _may_take_an_axis(schema: Schema, rules: Rules) -> bool:
    """By its name, such as `dim`, `axis` or `start_dim`. One that a rule uses is a size."""
    entries = (*rules.inputs.values(), *rules.results.values())
    nodes = (
        node for entry in entries for expr in r.expressions(entry.rule) for node in expr.walk()
    )
    sizes = {node.name for node in nodes if isinstance(node, e.ValueRef)}
    return any(
        word.rstrip(string.digits).lower() in ("dim", "dims", "axis", "axes")
        for argument in schema.arguments
        if argument.base in ("int", "SymInt") and argument.name not in sizes
        for word in argument.name.split("_")
    )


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


def _is_single(axis: r.Axis) -> bool:
    return axis != r.Batch() and not (isinstance(axis, Expr) and axis.kind is Kind.INTS)


def _position(dim: e.Variable, form: r.Form) -> int | None:
    """Counted from the front, or from the back where a varying number of dims comes first."""
    if form.axes.count(dim) != 1:
        return None
    index = form.axes.index(dim)
    if all(map(_is_single, form.axes[:index])):
        return index
    is_fixed = dim.kind is Kind.INT and all(map(_is_single, form.axes[index + 1 :]))
    return index - len(form.axes) if is_fixed else None


def _fold(name: str, schema: Schema, rules: Rules) -> Fold | None:
    dim = e.Variable(rules.variables[name], name)
    if dim in rules.expressions:
        return None
    places: dict[str, int] = {}
    for value in schema.values.values():
        forms = _forms(value.name, rules) or []
        if value in schema.arguments and not any(dim in form.axes for form in forms):
            continue
        positions = {_position(dim, form) for form in forms}
        position = positions.pop() if len(positions) == 1 else None
        if position is None or value.is_list:
            return None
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
            is_plain = all(f.broadcasts and all(map(_is_single, f.axes[1:])) for f in forms)
            if len(counts) > 1 or not is_plain or value.is_list:
                return {}
            ranks[value.name] = counts.pop()
    return ranks
