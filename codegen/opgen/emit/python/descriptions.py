"""The tables in `_ops.py`: what the runtime must know of an op, for what is the same for all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opgen.emit.python import text
from opgen.emit.python.parameters import default_of
from opgen.emit.python.results import arrangement_of
from opgen.emit.python.scopes import OpScope
from opgen.lowering.formulas import gradients_of, read_by_tangents
from opgen.model.dtypes import CASTABLE
from opgen.model.formula_uses import uses
from opgen.model.project import Autocast, Fold, Op
from opgen.model.schema import Value

_FIELD_INDENT = 24  # about where a field's value starts


def description(scope: OpScope, functions: Mapping[str, str]) -> str:
    """`functions` has the name of each that is printed, by its job."""
    op, rules = scope.op, scope.op.rules
    project = scope.module.project
    fields = {
        "inner_name": op.schema.flags and text.literal(project.registered_name(op)),
        "arguments": _list(_parameter(op, value) for value in op.schema.arguments),
        "returns": _list(_parameter(op, value) for value in op.schema.returns),
        "scratch": text.mapping({n: text.literal(one.text) for n, one in rules.scratch.items()}),
        "axes": text.mapping({name: text.literal(tensor) for name, tensor in rules.axes.items()}),
        "check": functions.get("check"),
        "layouts": functions.get("layouts"),
        "derivatives": _derivatives(scope, functions),
        "reference": op.fallback and text.literal(op.reference),
        "is_implicit": op.is_implicit,
        "nondeterministic": _names(one.key for one in op.kernels if one.is_nondeterministic),
    }
    name = text.literal(project.qualified_name(op))
    return text.construct("Op", [name], fields, len(scope.constant) + 3)


def _derivatives(scope: OpScope, functions: Mapping[str, str]) -> str:
    op, autograd = scope.op, scope.op.autograd
    lacking = (name for name in autograd.inputs if name not in autograd.covered_by_derivatives)
    with_tangent = [name for one in autograd.tangents if one.expr for name in one.targets]
    with_tangent += [name for one in autograd.derived_tangents for name in one.results]
    fields = {
        "inputs": _names(autograd.inputs),
        "outputs": _names(autograd.results),
        "new_values": _list(_new_value(old, new) for old, new in autograd.new_values.items()),
        "forward": "backward" in functions and scope.function("forward"),
        "backward": functions.get("backward"),
        "lacking": "backward" in functions and _names(lacking),
        "tangents": functions.get("tangents"),
        "covered_by_tangents": _names(
            dict.fromkeys([*autograd.covered_by_tangents, *with_tangent])
        ),
        "dims": functions.get("dims"),
    }
    if op.schema.mutated or "inplace" in op.variants:
        gradients = (one for one in gradients_of(op) if one.reads.tensors)
        reads = {name: _names(one.reads.tensors) for one in gradients for name in one.targets}
        fields |= {"reads": text.mapping(reads), "read_by_tangents": _names(read_by_tangents(op))}
    return text.construct("Derivatives", [], fields, _FIELD_INDENT) if any(fields.values()) else ""


def batching(op: Op) -> str:
    # A loop's samples are views of one tensor, so a formula can't keep their new values.
    new_values = {new.name for new in op.autograd.new_values.values()}
    is_read = any(new_values & {*uses(op, formula).tensors} for formula in op.autograd.formulas)
    fields = {
        "folds": _list(map(_fold, op.batching.folds)),
        "core_ranks": text.mapping(op.batching.core_ranks),
        "is_dynamic": op.is_always_dynamic,
        "is_random": op.is_random,
        "call_sample": is_read and "call_on_copies",
    }
    return text.construct("Batching", [], fields, indent=11)


def policy(autocast: Autocast) -> str:
    casts = {name: text.literal(how) for name, how in autocast.casts.items() if how != "none"}
    fields = {
        "castable": _list(f"torch.{name}" for name in CASTABLE),
        "casts": text.mapping(casts),
        "restored": _names(autocast.restored),
        "output": autocast.output and text.literal(autocast.output),
        "unless_given": _names(autocast.unless_given),
    }
    return text.construct("Policy", [], fields, indent=9)


def _list(items: Iterable[str]) -> str:
    items = list(items)
    return text.wrap("[", items, "]", _FIELD_INDENT) if items else ""


def _names(names: Iterable[str]) -> str:
    return _list(map(text.literal, names))


def _parameter(op: Op, value: Value) -> str:
    entry = op.rules.get(value.name)
    arrangement = entry and entry.arrangement
    source = op.schema.source_of(value) if value in op.schema.returns else None
    fields = {
        "is_list": value.is_list,
        "is_optional": value.is_optional,
        "has_optional_items": value in op.schema.returns and value.has_optional_items,
        "is_mutated": value.is_mutated,
        "is_keyword_only": value.is_keyword_only,
        "default": value.default and value.default.value is not None and default_of(value),
        "length": value.required_length,
        "rule": entry and text.literal(entry.text),
        "is_laid_out": op.is_laid_out(value),
        "arrangement": op.is_laid_out(value) and arrangement and arrangement_of(arrangement),
        "is_padded": entry and value in op.schema.returns and entry.is_aligned,
        "is_host_ok": value.name in op.rules.host_ok,
        "takes_none": value.takes_none,
        "source": source and text.literal(source.name),
        "is_saved": value.name in op.saved,
        "is_hidden": bool(value.flag_of),
    }
    names = [text.literal(value.name), text.literal(value.base)]
    return text.construct("Parameter", names, fields, indent=9)


def _new_value(argument: str, new: Value) -> str:
    fields = {"is_list": new.is_list, "source": text.literal(argument)}
    return text.construct("Parameter", [text.literal(new.name), '"Tensor"'], fields, indent=9)


def _fold(fold: Fold) -> str:
    dims = [text.mapping(fold.inputs), str(list(fold.results))]
    return text.construct("Fold", dims, {"is_group": fold.is_group}, indent=9)
