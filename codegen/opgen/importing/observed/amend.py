"""Completes a drafted entry from its recorded calls, none of which may break a rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opgen.importing.entry import Entry, Topic, comment, todo
from opgen.importing.observed.rules import ObservedRules
from opgen.importing.observed.schemas import with_listed_returns, with_writes
from opgen.importing.observed.seen import Seen, seen_in
from opgen.importing.observed.values import value_lines
from opgen.importing.validation import problem_of, project_of, schema_of
from opgen.model.schema import Schema
from opgen.recording.call import counted, rebuilt, views_in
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
    schema = schema if has_fixed_schema else with_listed_returns(entry, schema, recorded)
    try:
        calls = [seen_in(one, schema) for one in recorded]
    except Mismatch:
        entry.lines += todo("its recorded results are not those of this schema. Record again")
        return
    schema = with_writes(entry, schema, calls, has_fixed_schema)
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
