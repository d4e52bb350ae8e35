"""`_generated/__init__.py`: a typed, documented function for each op, and the tensor types."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.emit.python.signatures import Signatures, function_name
from opgen.emit.python.typed import tensor_class, typed_wrapper
from opgen.emit.templating import render
from opgen.model.project import Op, Project
from opgen.model.schema import Value


def module(project: Project) -> str:
    signatures = Signatures(project)
    bindings: list[str] = []
    functions = [found for op in project.ops for found in _functions(signatures, op, bindings)]
    classes = [tensor_class(signatures, type_) for type_ in project.types.values()]
    public = [name for name in signatures.defined if not name.startswith("_")]
    public += ["func", "parallel"] * bool(classes)
    return render(
        "wrappers.py",
        namespace=project.namespace,
        alias={name: f" as {new}" * (new != name) for name, new in signatures.names.items()},
        names=signatures.names,
        needs_builtins=signatures.needs_builtins,
        exports=text.wrap("__all__ = [", map(text.literal, sorted(public)), "]"),
        bindings=bindings,
        functions=functions,
        classes=classes,
    )


def _functions(signatures: Signatures, op: Op, bindings: list[str]) -> list[tuple[str, list[str]]]:
    """Each one's `def` and body."""
    schema, names = op.schema, signatures.names
    overload = text.overload(names["torch"], signatures.project.namespace, schema)
    traced = [_traced(argument, names["_repeated"]) for argument in schema.arguments]
    direct = signatures.new_name(f"_call_{schema.flat_name}")
    bindings.append(f'{direct} = {names["_library"]}.bind("{schema.full_name}")')
    body = [
        *text.block(
            f"if {names['_is_compiling']}()", [text.wrap(f"return {overload}(", traced, ")", 8)]
        ),
        text.wrap(f"return {direct}(", (text.identifier(a.name) for a in schema.arguments), ")", 4),
    ]
    docstring = text.docstring(_documentation(signatures.project, op))
    public = signatures.definition(function_name(op), op, is_typed=True)
    if not op.typing.types:
        return [(public, [docstring, *body])]
    plain = signatures.new_name(f"_untyped_{schema.flat_name}")
    typed = [docstring, *typed_wrapper(signatures, op, plain)]
    return [(signatures.definition(plain, op), body), (public, typed)]


def _traced(value: Value, repeated: str) -> str:
    passed = name = text.identifier(value.name)
    if value.list_size:
        passed = f"{repeated}({name}, {value.list_size})"
    return text.keyword_argument(value.name, passed) if value.is_keyword_only else passed


def _documentation(project: Project, op: Op) -> str:
    def entry(value: Value) -> str:
        rule = op.rules.get(value.name)
        notes = [rule.text] if rule else []
        notes += ["changed in place"] * (value.is_mutated and value in op.schema.arguments)
        return f"{text.identifier(value.name)}: {', '.join(notes)}" if notes else ""

    dtypes = [f"{name} is one of {', '.join(found)}" for name, found in op.rules.dtypes.items()]
    sections = {
        "Args": list(filter(None, map(entry, op.schema.arguments))),
        "Returns": list(filter(None, map(entry, op.schema.returns))),
        "Requires": dtypes + [condition.text for condition in op.rules.require],
    }
    paragraphs = [op.doc or f"Call the op {project.qualified_name(op)}."]
    paragraphs += [
        f"{title}:\n    " + "\n    ".join(rows) for title, rows in sections.items() if rows
    ]
    return "\n\n".join(paragraphs)
