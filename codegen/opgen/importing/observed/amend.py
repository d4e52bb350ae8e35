"""Completes a drafted entry from its recorded calls, none of which may break a rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from string import ascii_lowercase

from opgen.importing.entry import Entry, Topic, comment, todo
from opgen.importing.observed.rules import ObservedRules
from opgen.importing.observed.seen import Seen, seen_in
from opgen.importing.observed.values import value_lines
from opgen.importing.validation import problem_of, project_of, schema_of
from opgen.model.schema import WRITTEN, Alias, BaseType, Schema, Type, Value
from opgen.recording.call import View, counted, rebuilt, views_in
from opgen.recording.reader import Recorded
from opgen.verify.conformance.outcome import message_of
from opgen.verify.mismatch import Mismatch
from opgen.verify.sampling.existing import check_layouts, existing_subject
from opgen.verify.sampling.recorded import by_name, fits, show_call

_RANDOM = "nondeterministic_seeded"


def amend(entry: Entry, recorded: Sequence[Recorded], has_fixed_schema: bool) -> None:
    """A registered op has a fixed schema, of which only a missing `!` is mended."""
    schema = schema_of(entry)
    fitting = [one for one in recorded if fits(schema, one.call)]
    if len(fitting) < len(recorded) and entry.is_python:
        refused = counted(len(recorded) - len(fitting), "recorded call")
        entry.add(
            Topic.SCHEMA, todo(f"this schema doesn't take {refused}. Keep a wrapper for those")
        )
    if not fitting:
        entry.lines += todo(
            "no recorded call fits it" if recorded else "no call of it was recorded"
        )
        return
    recorded = fitting
    schema = schema if has_fixed_schema else _with_listed_returns(entry, schema, recorded)
    try:
        calls = [seen_in(one, schema) for one in recorded]
    except Mismatch:
        entry.lines += todo("its recorded results are not those of this schema. Record again")
        return
    schema = _with_writes(entry, schema, calls, has_fixed_schema)
    _add_randomness(entry, calls)
    _add_states(entry, schema, calls)
    rules, before = ObservedRules(schema, calls), entry.take(Topic.RULES)
    # A fake kernel speaks for all calls, so its rules are better if they leave nothing open.
    is_open = any(line.startswith("# TODO") for line in before)
    attempts = [before] if "tensors:" in before and not is_open else []
    attempts += (rules.lines(with_results) for with_results in (True, False))
    for lines in attempts:
        if not (fault := _fault_in(Entry(entry.name, entry.func, lines), calls)):
            break
    else:
        lines = todo(f"`tensors`. These don't hold: {fault}") + [f"# {line}" for line in lines]
    entry.add(Topic.RULES, lines)
    if "tensors:" in before and lines is not before:
        of_fake = [f"#   {line}" for line in before if not line.startswith("#")]
        entry.add(Topic.RULES, [*comment("The fake kernel's rules, to compare:"), *of_fake])
    if lines is before or fault:  # so the dims have other names
        rules.shapes.dims.clear()
    values = value_lines(schema, calls, rules.shapes)
    if not problem_of(replace(entry, lines=entry.lines + values)):
        entry.add(Topic.RULES, values)


def _with_listed_returns(entry: Entry, schema: Schema, recorded: Sequence[Recorded]) -> Schema:
    """A `Tensor[]` that always had as many tensors, and a tensor that was sometimes None."""
    results = [one.call.result for one in recorded]
    has_lists = any(one.is_list for one in schema.tensor_arguments)
    if [str(one.type) for one in schema.returns] == ["Tensor[]"] and not has_lists:
        lengths = {len(result) if isinstance(result, list) else 0 for result in results}
        if len(lengths) == 1 and (length := lengths.pop()) > 1:
            entry.take(Topic.RETURNS)
            kinds = ("Tensor" + "?" * (None in items) for items in zip(*results, strict=True))
            entry.func = f"{entry.func.rpartition(' -> ')[0]} -> ({', '.join(kinds)})"
            if len(recorded) < 3:
                entry.lines += todo(f"check that it always returns {length} tensors")
    return schema_of(entry)


def _with_writes(entry: Entry, schema: Schema, calls: list[Seen], is_fixed: bool) -> Schema:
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
    """Whether it changed only in calls where it shared memory with an earlier one that did."""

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


def _add_randomness(entry: Entry, calls: list[Seen]) -> None:
    outputs: dict[tuple[str, int], int] = {}
    stored = [seen for seen in calls if seen.has_values]
    varies = any(
        outputs.setdefault((s.call.shape, s.inputs), s.outputs) != s.outputs for s in stored
    )
    draws = any(seen.call.random for seen in calls)
    if not (draws or varies) or _RANDOM in entry.tags:
        return
    entry.take(Topic.RANDOM)
    entry.add_tags([_RANDOM])
    if not draws:
        why = "equal calls gave different results, though none drew from torch's generator"
        entry.add(Topic.TAGS, todo(f"check the tag: {why}"))


def _add_states(entry: Entry, schema: Schema, calls: list[Seen]) -> None:
    """What the calls show of autograd and autocast."""
    written = (
        view
        for seen in calls
        if seen.call.is_grad_enabled
        for view in views_in([seen.values[one.name] for one in schema.mutated])
    )
    if not schema.fresh_returns and any(one.requires_grad and one.is_leaf for one in written):
        entry.lines.append(
            "derivatives: non_differentiable  # it wrote to leaves that require grad"
        )
    if entry.is_python and any(seen.call.autocast for seen in calls):
        entry.lines += todo("`autocast`; it was called under autocast, which is off in a kernel")


def _fault_in(entry: Entry, calls: list[Seen]) -> str:
    """Run the entry's own checks on each call's shapes, as `opgen test` would."""
    entry.lines = ["existing: recorded:function", *entry.lines]
    if problem := problem_of(entry):
        return problem
    project = project_of(entry)
    subject = existing_subject(project, project.existing[0], Path.cwd())
    for seen in calls:
        memory = seen.call.empty_memory()
        values = {name: rebuilt(value, memory) for name, value in seen.values.items()}
        try:
            results = [values[result.name] for result in subject.op.schema.returns]
            check_layouts(subject.op, results, subject.description.layouts_for(values))
        except (Mismatch, RuntimeError, IndexError, ZeroDivisionError) as error:
            return f"{message_of(error)}, for {show_call(by_name(subject.op.schema, seen.call))}"
    return ""
