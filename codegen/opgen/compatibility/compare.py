"""Pairs the ops of two versions of a project, and gathers what changed."""

from __future__ import annotations

from collections.abc import Iterator

from opgen.compatibility.abilities import ability_changes
from opgen.compatibility.change import Change, breaking, to_judge
from opgen.compatibility.rules import rule_changes
from opgen.compatibility.signatures import schema_changes
from opgen.compatibility.typed import class_changes, typing_changes
from opgen.lowering.torchscript import script_alias
from opgen.model.project import VARIANTS, WRITER, Op, Project
from opgen.model.schema import Schema


def compare(old: Project, new: Project) -> list[Change]:
    changes = []
    if old.namespace != new.namespace:
        changes.append(breaking(f"the namespace was '{old.namespace}', and is '{new.namespace}'"))
    if old.package != new.package:
        changes.append(breaking(f"the package was '{old.package}', and is '{new.package}'"))
    before, after = _public_ops(old), _public_ops(new)
    for name, was in before.items():
        if name not in after:
            changes.append(breaking("was removed or renamed").of(name))
            continue
        found = list(_op_changes(was, after[name]))
        if not was.variant_of and not any(change.is_breaking for change in found):
            found += _hidden_changes(_hidden_ops(old, was), _hidden_ops(new, after[name]))
        for other in new.overloads[was.schema.name]:
            if other.full_name not in before and other.looks_like(was.schema):
                found.append(to_judge(f"the new overload {other.full_name} may take its calls"))
        changes += [change.of(name) for change in found]
    return changes + list(class_changes(old, new))


def _public_ops(project: Project) -> dict[str, Op]:
    found: dict[str, Op] = {}
    for op in project.ops:
        variants = [op.variants[kind] for kind in VARIANTS if kind in op.variants]
        found |= {one.schema.full_name: one for one in (op, *variants)}
    return found


def _op_changes(old: Op, new: Op) -> Iterator[Change]:
    if old.variant_of and new.variant_of:
        return  # it follows the op that it is a variant of
    yield from schema_changes(old.schema.public, new.schema.public)
    if old.variant_of or new.variant_of:
        if (old if old.variant_of else new).schema.mutation_tag == "out":
            function = f"`{old.schema.flat_name}()`"
            yield breaking(f"the package lost {'its `out=`' if old.variant_of else function}")
        else:
            yield to_judge(f"is {'no longer' if old.variant_of else 'now'} made by `autogen`")
        return
    has_as_many = len(old.schema.returns) == len(new.schema.returns)
    if has_as_many and old.visible_places != new.visible_places:
        yield breaking("`saved` changed, so its function returns other results")
    yield from rule_changes(old, new)
    yield from ability_changes(old, new)
    yield from typing_changes(old, new)


def _hidden_ops(project: Project, op: Op) -> dict[str, Schema]:
    """The ops that opgen registers beside one. A saved program may call these in its place."""
    schemas = [op.twin, script_alias(project, op.front)]
    schemas += [op.schema.registered] if op.schema.flags else []
    schemas += [
        one.schema if kind == WRITER else script_alias(project, one)
        for kind, one in op.variants.items()
    ]
    return {schema.name: schema for schema in schemas if schema}


def _hidden_changes(old: dict[str, Schema], new: dict[str, Schema]) -> Iterator[Change]:
    for name, was in old.items():
        changes = schema_changes(was, new[name]) if name in new else [breaking("it is gone")]
        for change in changes:
            yield change.of(f"saved programs may call its hidden op {name}")
