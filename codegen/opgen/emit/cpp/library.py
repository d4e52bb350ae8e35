"""The one source that turns a project's objects into a library that needs no Python."""

from __future__ import annotations

from opgen.emit.cpp import text
from opgen.emit.templating import copies, render
from opgen.lowering.torchscript import script_alias
from opgen.model.project import Op, Project
from opgen.model.schema import Schema


def library_ops(project: Project) -> list[Op]:
    return [op for op in project.registered_ops if op.cpp_kernels]


def files(project: Project) -> dict[str, str]:
    schemas = []
    for op in library_ops(project):
        schemas.append(_entry(op, op.schema.registered.with_named_aliases()))
        front = op.schema.public.with_named_aliases() if op.schema.flags else None
        others = [(op.twin, project.registered_name(op)), (front, project.registered_name(op))]
        others.append((script_alias(project, op.front), project.qualified_name(op)))
        schemas += [_entry(op, other, stands_for) for other, stands_for in others if other]
    source = render("library.cpp", namespace=project.namespace, schemas=schemas)
    return {"library.cpp": source} | copies("runtime/cpp/library", ".")


def _entry(op: Op, schema: Schema, stands_for: str = "") -> str:
    fields = [f".text = {text.string(str(schema))}"]
    if op.is_random:
        fields.append(".is_random = true")
    if op.is_implicit:
        fields.append(".is_composite = true")
    if op.autograd.is_outside:
        fields.append(".is_outside_autograd = true")
    if stands_for:
        fields.append(f".stands_for = {text.string(stands_for)}")
    return f"{{{', '.join(fields)}}}"
