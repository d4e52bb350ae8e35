"""`_generated/__init__.py`: a typed, documented function for each op, and the tensor types."""

from __future__ import annotations

from functools import partial

from opgen.emit.python import text
from opgen.emit.python.signatures import (
    Signatures,
    function_name,
    required_after_default,
    wrapped_ops,
)
from opgen.emit.python.typed import tensor_class, typed_wrapper
from opgen.emit.templating import render
from opgen.lowering.fast_path import why_no_fast_path
from opgen.model.kernels import USE_KERNELS
from opgen.model.project import Op, Project
from opgen.model.schema import Schema, Value

_NUMBERS = ("int", "SymInt", "float", "Scalar", "complex", "bool", "SymBool")


def module(project: Project) -> str:
    signatures = Signatures(project)
    wrappers = [_wrapper(signatures, op) for op in wrapped_ops(project)]
    classes = [tensor_class(signatures, type_) for type_ in project.types.values()]
    public = [name for name in signatures.defined if not name.startswith("_")]
    if classes:
        public += ["func", "parallel"]
    return render(
        "python/wrappers.py",
        namespace=project.namespace,
        wrap=text.wrap,
        alias={name: "" if new == name else f" as {new}" for name, new in signatures.names.items()},
        names=signatures.names,
        use_kernels=_use_kernels(signatures),
        needs_builtins=signatures.needs_builtins,
        needs_repeated=any(a.list_size for op in project.ops for a in op.schema.arguments),
        needs_sequence=any(a.is_list for op in project.ops for a in op.schema.arguments) or classes,
        needs_buffers=_has_several_buffers(project),
        exports=text.wrap("__all__ = [", map(text.literal, sorted(public)), "]"),
        wrappers=wrappers,
        classes=classes,
    )


def runtime_modules(project: Project) -> list[str]:
    """The runtime's modules that the wrappers import."""
    modules = ["calls.arguments", "integrations.scripting"]
    modules += ["mutation.variants"] if _has_several_buffers(project) else []
    modules += ["calls.choice"] if project.has_lists else []
    return modules + (["typed.func", "typed.parallel", "typed.tensor"] if project.types else [])


def _has_several_buffers(project: Project) -> bool:
    return any("out" in op.variants and len(op.schema.returns) > 1 for op in project.ops)


def _use_kernels(signatures: Signatures) -> dict[str, str] | None:
    ops = [op for op in signatures.project.ops if op.lists]
    if not ops:
        return None
    string = signatures.builtin("str")
    names = {text.identifier(function_name(op)): op for op in ops}
    parameters = ["*", *(f"{name}: {string} | None = None" for name in names)]
    closing = f") -> {signatures.names['AbstractContextManager']}[None]:"
    rows = (f"{name}: {', '.join(op.kernel_names)}" for name, op in names.items())
    doc = "Inside a `with` block, run these kernels in all threads, or raise if a call doesn't fit."
    return {
        "definition": text.wrap(f"def {USE_KERNELS}(", parameters, closing),
        "docstring": text.docstring(f"{doc}\n\nArgs:\n    " + "\n    ".join(rows)),
        "choices": text.mapping({op.schema.full_name: name for name, op in names.items()}),
    }


def _wrapper(signatures: Signatures, op: Op) -> dict[str, object]:
    project, schema = signatures.project, op.schema
    public = signatures.definition(function_name(op), op, is_typed=True)
    parts: dict[str, object] = {
        "full_name": schema.full_name,
        "overload": text.overload(signatures.names["torch"], project.namespace, schema),
        "op": signatures.new_name(f"_op_{schema.flat_name}"),
        "fast": "",
        "arguments": [text.identifier(argument.name) for argument in schema.arguments],
        "dispatched": [_dispatched(signatures, op, argument) for argument in schema.arguments],
        "docstring": text.docstring(_documentation(project, op)),
        "definition": public,
        "prelude": prelude(signatures, op) + _with_out(signatures, op),
        "typed": None,
        "onnx": bool(op.onnx),
        "returning": partial(signatures.returning, op),
    }
    if not why_no_fast_path(project, op):
        parts["dispatch"] = signatures.new_name(f"_dispatch_{schema.flat_name}")
        parts["fast"] = signatures.new_name(f"_call_{schema.flat_name}")
    if op.typing.types:
        plain = signatures.new_name(f"_untyped_{schema.flat_name}")
        parts["definition"] = signatures.definition(plain, op)
        parts["typed"] = {"definition": public, "body": typed_wrapper(signatures, op, plain)}
    return parts


def prelude(signatures: Signatures, op: Op) -> list[str]:
    """Deals with each None that the signature takes and the schema doesn't."""
    lines = []
    for argument in op.schema.arguments:
        name = text.identifier(argument.name)
        if argument.takes_none:
            lines += text.block(f"if {name} is None", [f"{name} = []"])
        elif argument in required_after_default(op.schema):
            message = text.literal(f"{function_name(op)}() missing required argument: '{name}'")
            error = signatures.builtin("TypeError")
            lines += text.block(f"if {name} is None", [f"raise {error}({message})"])
    return lines


def _with_out(signatures: Signatures, op: Op) -> list[str]:
    if not (variant := op.variants.get("out")):
        return []
    project, names, count = signatures.project, signatures.names, len(op.schema.returns)
    arguments = [_dispatched(signatures, op, argument) for argument in op.schema.arguments]
    lines = []
    if count > 1:
        lines.append(
            f"out = {names['_buffers']}({text.literal(project.qualified_name(op))}, out, {count})"
        )
    arguments += (
        [f"out{index}=out[{index}]" for index in range(count)] if count > 1 else ["out=out"]
    )
    overload = text.overload(names["torch"], project.namespace, variant.schema)
    lines.append(text.wrap(f"return {overload}(", arguments, ")", indent=8))
    return text.block("if out is not None", lines)


def _dispatched(signatures: Signatures, op: Op, value: Value) -> str:
    passed = name = text.identifier(value.name)
    if value.base in _NUMBERS:
        where = text.literal(f"{signatures.project.qualified_name(op)}: {name}")
        passed = f'{signatures.names["_number"]}({where}, "{value.base}", {passed})'
    if value is _device_argument(op.schema):
        given = [name, *(text.identifier(one.name) for one in op.schema.tensor_arguments)]
        passed = f"{signatures.names['_device_or_default']}({', '.join(given)})"
    if value.list_size:
        passed = f"{signatures.names['_repeated']}({passed}, {value.list_size})"
    return text.keyword_argument(value.name, passed) if value.is_keyword_only else passed


def _device_argument(schema: Schema) -> Value | None:
    """The one that chooses the kernel, in a call that has no tensor."""
    devices = (one for one in schema.arguments if one.base == "Device" and not one.is_list)
    return None if schema.always_has_tensor else next(devices, None)


def _documentation(project: Project, op: Op) -> str:
    def entry(value: Value) -> str:
        rule = op.rules.get(value.name)
        notes = [rule.text] if rule else []
        if value.name in op.rules.axes:
            notes.append(f"of the axes of {op.rules.axes[value.name]}")
        if value.name in op.rules.host_ok:
            notes.append("may stay on the CPU")
        if value.is_mutated and value in op.schema.arguments:
            notes.append("changed in place")
        return f"{text.identifier(value.name)}: {', '.join(notes)}" if notes else ""

    outs = (
        ["out: where to write the result, which is then returned"] if "out" in op.variants else []
    )
    dtypes = [f"{name} is one of {', '.join(found)}" for name, found in op.rules.dtypes.items()]
    sections = {
        "Args": [*filter(None, map(entry, op.schema.arguments)), *outs],
        "Returns": list(filter(None, map(entry, op.visible_returns))),
        "Where": [f"{name} = {written}" for name, written in op.rules.lets.items()],
        "Requires": dtypes + [condition.text for condition in op.rules.require],
    }
    paragraphs = [op.doc or f"Call the op {project.qualified_name(op)}."]
    paragraphs += [
        f"{title}:\n    " + "\n    ".join(rows) for title, rows in sections.items() if rows
    ]
    return "\n\n".join(paragraphs)
