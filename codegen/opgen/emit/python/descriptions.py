"""`_generated/_ops.py`, which describes every op to the Python runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opgen.emit.python import text
from opgen.emit.python.formulas import Formulas
from opgen.emit.python.rules import Rules
from opgen.emit.templating import render
from opgen.model.expr import Kind, kind_of
from opgen.model.formula_uses import uses
from opgen.model.project import Autocast, Fold, Formula, Op, Origin, Project
from opgen.model.schema import Value


def module(project: Project, cpp_checksum: str) -> str:
    functions: dict[str, list[str]] = {}
    descriptions = [_describe(project, op, functions) for op in project.ops]
    origin = {
        "namespace": project.namespace,
        "spec_file": project.file_name,
        "spec_digest": project.digest,
        "cpp_checksum": cpp_checksum,
    }
    return render(
        "ops.py",
        is_stable=project.abi == "stable",
        functions=functions,
        descriptions=descriptions,
        origin=_construct("Origin", [], {key: text.literal(v) for key, v in origin.items()}, 4),
    )


def _construct(name: str, args: list[str], fields: Mapping[str, object], indent: int) -> str:
    """A call that names only the fields that are set."""
    keywords = [f"{key}={value}" for key, value in fields.items() if value]
    return text.wrap(f"{name}(", args + keywords, ")", indent)


def _list(items: list[str]) -> str:
    return text.wrap("[", items, "]", indent=30) if items else ""


def _names(names: Iterable[str]) -> str:
    return _list(list(map(text.literal, names)))


def _dict(items: Mapping[str, object]) -> str:
    pairs = [f"{text.literal(key)}: {value}" for key, value in items.items()]
    return text.wrap("{", pairs, "}", indent=30) if pairs else ""


def _describe(project: Project, op: Op, functions: dict[str, list[str]]) -> str:
    rules, steps = Rules(op), {}
    for step, body in (
        ("bind", rules.bind()),
        ("require", rules.require()),
        ("plan", rules.plan()),
    ):
        if body:
            steps[step] = f"_{step}_{op.schema.flat_name}"
            functions[f"{steps[step]}(call: Call)"] = body
    in_python = [kernel for kernel in op.kernels if kernel.origin is Origin.PYTHON]
    dtypes = op.rules.dtypes.items()
    fields = {
        "arguments": _list([_parameter(op, value) for value in op.schema.arguments]),
        "returns": _list([_parameter(op, value) for value in op.schema.returns]),
        "dtypes": _dict({name: _list([f"torch.{d}" for d in found]) for name, found in dtypes}),
        **steps,
        "has_computed_dims": op.rules.has_computed_dims,
        "has_derived_fake": op.has_derived_fake,
        "is_structured": op.is_structured,
        "is_implicit": op.is_implicit,
        "is_dynamic": op.has_data_dependent_shape,
        "is_random": op.is_random,
        "python_kernels": _dict({k.key: text.literal(k.target) for k in in_python}),
        "nondeterministic": _names(k.key for k in op.kernels if k.is_nondeterministic),
        "folds": _list(list(map(_fold, op.batching.folds))),
        "core_ranks": _dict(op.batching.core_ranks),
    }
    name = [text.literal(project.qualified_name(op))]
    if project.abi == "native":
        return _construct("Op", name, fields, indent=8)
    return _construct("StableOp", name, fields | _in_python(project, op, functions), indent=8)


def _in_python(project: Project, op: Op, functions: dict[str, list[str]]) -> dict[str, Any]:
    """What a native binary would have held."""
    autograd, autocast = op.autograd, op.autocast or Autocast("none", {})

    def formulas(kind: str, found: tuple[Formula, ...]) -> str:
        described = []
        for index, formula in enumerate(formula for formula in found if formula.expr):
            name = f"_{kind}{index}_{op.schema.flat_name}"
            functions[f"{name}(call: Derivative)"] = Formulas(project, op).body(formula)
            used = uses(op, formula)
            saved = {"tensors": _names(used.tensors), "shapes": _names(used.shapes)}
            options = {**(saved if kind == "derivative" else {}), "dims": used.dims}
            described.append(_construct("Formula", [_names(formula.targets), name], options, 16))
        return _list(described)

    return {
        "schema": text.literal(str(op.schema)),
        "tags": _names(op.tags),
        "always_has_tensor": any(a.is_tensor and not a.is_optional for a in op.schema.arguments),
        "cpp_kernels": _names(
            kernel.key for kernel in op.kernels if kernel.origin is not Origin.PYTHON
        ),
        "casts": _dict({name: f'"{how}"' for name, how in autocast.casts.items() if how != "none"}),
        "restored": _names(autocast.restored),
        "restored_from": autocast.output and text.literal(autocast.output),
        "restored_unless_given": _names(autocast.unless_given),
        "inputs": _names(autograd.inputs),
        "outputs": _names(autograd.results),
        "derivatives": formulas("derivative", autograd.derivatives),
        "tangents": formulas("tangent", autograd.tangents),
        "covered_by_tangents": _names(autograd.covered_by_tangents),
        "has_tensor_lists": any(v.holds_tensors and v.is_list for v in op.schema.values.values()),
        "has_opaque_results": autograd.has_opaque_results,
    }


def _parameter(op: Op, value: Value) -> str:
    entry = op.rules.get(value.name)
    source = op.schema.source_of(value) if value in op.schema.returns else None
    default = value.default.value if value.default else None
    fields = {
        "holds_tensors": value.holds_tensors,
        "is_optional": value.is_optional,
        "is_mutated": value.is_mutated,
        "is_device": kind_of(value) is Kind.DEVICE,
        "is_keyword_only": value.is_keyword_only,
        "default": default is not None and text.literal(default),
        "list_size": value.list_size,
        "length": value.required_length,
        "rule": entry and text.literal(entry.text),
        "arrives_contiguous": op.arrives_contiguous(value),
        "source": source and text.literal(source.name),
    }
    return _construct("Parameter", [text.literal(value.name)], fields, indent=16)


def _fold(fold: Fold) -> str:
    places = [_dict(fold.inputs), str(list(fold.results))]
    return _construct("Fold", places, {"is_group": fold.is_group}, indent=16)
