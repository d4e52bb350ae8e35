"""Mends a drafted schema: what the calls wrote to, and what they returned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from string import ascii_lowercase

from opgen.importing.entry import Entry, Topic, comment, todo
from opgen.importing.observed.seen import ENOUGH, Seen
from opgen.importing.validation import schema_of
from opgen.model.schema import WRITTEN, Alias, BaseType, Schema, Type, Value
from opgen.recording.call import View, views_in
from opgen.recording.reader import Recorded


def with_listed_returns(entry: Entry, schema: Schema, recorded: Sequence[Recorded]) -> Schema:
    """For a `Tensor[]` that always had as many tensors."""
    results = [one.call.result for one in recorded]
    has_lists = any(one.is_list for one in schema.tensor_arguments)
    if [str(one.type) for one in schema.returns] == ["Tensor[]"] and not has_lists:
        lengths = {len(result) if isinstance(result, list) else 0 for result in results}
        if len(lengths) == 1 and (length := lengths.pop()) > 1:
            entry.take(Topic.RETURNS)
            kinds = ("Tensor" + "?" * (None in items) for items in zip(*results, strict=True))
            entry.func = f"{entry.func.rpartition(' -> ')[0]} -> ({', '.join(kinds)})"
            if len(recorded) < ENOUGH:
                entry.lines += todo(f"check that it always returns {length} tensors")
    return schema_of(entry)


def with_writes(entry: Entry, schema: Schema, calls: list[Seen], is_fixed: bool) -> Schema:
    if not any(seen.has_values for seen in calls):
        return schema
    written = {name for seen in calls for name in seen.written}
    # A write also changes the other arguments that view those elements.
    new = [one for one in schema.arguments if one.name in written and not one.is_mutated]
    new = [one for one in new if not _is_only_a_bystander(one, schema, calls)]
    if schema.mutated or new or schema.returns:
        doubts = entry.take(Topic.WRITES)
        if any(one.name not in written for one in schema.mutated):
            entry.add(Topic.WRITES, doubts)
    if not new:
        return schema
    values = dict(schema.values)
    taken = {name for one in schema.arguments if one.alias for name in one.alias.names}
    free = (
        name for name in chain(ascii_lowercase, map("w{}".format, count())) if name not in taken
    )
    for argument in new:
        same = (r for r in schema.fresh_returns if _is_returned(argument, values[r.name], calls))
        result = None if is_fixed else next(same, None)
        name = next(free)
        alias = Alias(f"({name}!)", frozenset([name]), is_write=True) if result else WRITTEN
        for value in filter(None, (argument, result)):
            values[value.name] = replace(value, type=_with_alias(value.type, alias))
    arguments, returns = (
        [values[v.name] for v in part] for part in (schema.arguments, schema.returns)
    )
    entry.func = str(replace(schema, arguments=(*arguments,), returns=(*returns,)))
    if is_fixed:
        names = ", ".join(one.name for one in new)
        entry.lines += comment(f"Its old schema had no `!`, but it wrote to {names}.")
    return schema_of(entry)


def _is_only_a_bystander(argument: Value, schema: Schema, calls: list[Seen]) -> bool:
    """Whether it changed only in calls where it shared memory with another that did."""

    def blocks(seen: Seen, *values: Value) -> set[int]:
        changed = (one.name for one in values if one.name in seen.written)
        return {view.block for name in changed for view in views_in(seen.values[name])}

    others = [one for one in schema.tensor_arguments if one is not argument]
    spared = any(argument.name not in seen.written for seen in calls if seen.written)
    return spared and all(blocks(seen, argument) <= blocks(seen, *others) for seen in calls)


def _is_returned(argument: Value, result: Value, calls: list[Seen]) -> bool:
    def place(value: object) -> object:
        return value.place if isinstance(value, View) else None

    is_plain = argument.is_tensor and not argument.is_optional and result.alias is None
    pairs = ((seen.values[argument.name], seen.values[result.name]) for seen in calls)
    return is_plain and all(place(given) == place(returned) for given, returned in pairs)


def _with_alias(type_: Type, alias: Alias) -> Type:
    if isinstance(type_, BaseType):
        return replace(type_, alias=alias)
    return replace(type_, element=_with_alias(type_.element, alias))
