"""`each`: which lists go through their items together."""

from __future__ import annotations

from collections.abc import Mapping

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.position import Position
from opgen.model.project import ItemGroup, Rules
from opgen.model.schema import Schema
from opgen.spec.diagnostics import Diagnostics


def group_lists(
    schema: Schema,
    rules: Rules,
    of_items: Mapping[str, object],
    likes: Mapping[str, set[str]],
    places: Mapping[str, Position],
    diagnostics: Diagnostics,
) -> tuple[ItemGroup, ...]:
    """Lists are joined by the names that they share, and by `like`, which `likes` holds."""
    entries = {n: entry for n, entry in {**rules.inputs, **rules.results}.items() if entry.is_each}
    joined: list[set[str]] = []
    for name, entry in entries.items():
        parts = [*r.expressions(entry.rule), *(v for f in r.forms(entry.rule) for v in f.variables)]
        mentioned = {node.name for part in parts for node in e.mentions(part)}
        members = {name, *likes[name], *(mentioned & of_items.keys())}
        met = [group for group in joined if group & members]
        joined = [group for group in joined if group not in met] + [members.union(*met)]

    groups = []
    for members in joined:
        in_order = dict.fromkeys([*rules.inputs, *(a.name for a in schema.arguments)])
        inputs = tuple(name for name in in_order if name in members)
        results = tuple(name for name in rules.results if name in members)
        if not inputs:
            hint = "use a dim of an input's `each`, or write `like(xs)`"
            diagnostics.error(places[results[0]], "this rule can't say how long the list is", hint)
        for name in members & entries.keys():
            nodes = (node for expr in r.expressions(entries[name].rule) for node in expr.walk())
            whole = {n.name for n in nodes if isinstance(n, e.ValueRef) and n.kind is e.Kind.LIST}
            if whole & members:
                message = f"this rule sees one item of '{min(whole & members)}', not the list"
                diagnostics.error(places[name], message, "name the item's dims in its own rule")
        groups.append(ItemGroup(inputs, results, tuple(n for n in of_items if n in members)))
    return tuple(groups)


def warn_of_list_rules(
    schema: Schema, rules: Rules, places: Mapping[str, Position], diagnostics: Diagnostics
) -> None:
    for name, entry in rules.inputs.items():
        is_shared = schema.values[name].is_list and not entry.is_each
        if is_shared and any(form.broadcasts for form in r.forms(entry.rule)):
            hint = f"if their shapes may differ, write `each({entry.text})`"
            diagnostics.warn(places[name], f"the items of '{name}' are broadcast together", hint)
    for name, entry in rules.results.items():
        if schema.values[name].is_list and r.Absent() in r.leaves(entry.rule):
            message = f"'{name}' is a list, so the op raises where this rule gives None"
            diagnostics.warn(places[name], message, "remove the `if`, or add a `require`")
