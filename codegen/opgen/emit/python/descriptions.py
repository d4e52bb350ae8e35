"""The description of an op that the Python runtime works from."""

from __future__ import annotations

from collections.abc import Mapping

from opgen.emit.cpp.fast_path import choose_fast_path
from opgen.emit.python import text
from opgen.emit.python.derivatives import Derivatives, Functions
from opgen.emit.python.expressions import Expressions, reads_strides
from opgen.emit.rules import rule_functions
from opgen.lowering.names import spell_all
from opgen.model import expr as e
from opgen.model.dtypes import CASTABLE
from opgen.model.project import WRITER, Autocast, Fold, Op, Project
from opgen.model.schema import Literal, Value

_FIELD_INDENT = 24  # about where a field's value starts


def describe(project: Project, op: Op) -> tuple[Functions, str]:
    """The functions that an `Op(...)` names, and that expression."""
    functions, steps = {}, {}
    for step, lines in rule_functions(op, Expressions()).items():
        steps[step] = f"_{step}_{op.schema.flat_name}"
        functions[f"{steps[step]}(call: Call)"] = lines
    autograd, derivatives = op.autograd, Derivatives(project, op, functions)
    new_values = [_new_value(old, new) for old, new in autograd.new_values.items()]
    name = text.literal(project.qualified_name(op))
    racy = _names([kernel.key for kernel in op.kernels if kernel.is_nondeterministic])
    fields = {
        "arguments": _list([_parameter(op, value) for value in op.schema.arguments]),
        "returns": _list([_parameter(op, value) for value in op.schema.returns]),
        "new_values": _list(new_values),
        "dtypes": text.mapping({name: _dtypes(found) for name, found in op.rules.dtypes.items()}),
        "scratch": text.mapping({n: text.literal(one.text) for n, one in op.rules.scratch.items()}),
        "axes": op.rules.axes and f"Axes({text.mapping(_quoted(op.rules.axes))})",
        **steps,
        "signature": _signature(op),
        "has_computed_dims": op.rules.has_computed_dims,
        "is_structured": op.is_structured,
        "is_implicit": op.is_implicit,
        "is_dynamic": op.is_always_dynamic,
        "is_random": op.is_random,
        "nondeterministic": racy and f"Nondeterministic({name}, {racy})",
        "folds": _list(list(map(_fold, op.batching.folds))),
        "core_ranks": text.mapping(op.batching.core_ranks),
        "inputs": _names(autograd.inputs),
        "outputs": _names(autograd.results),
        "derivatives": _list(derivatives.backward()),
        "tangents": _list(derivatives.forward()),
        "covered_by_tangents": _names(autograd.covered_by_tangents),
        "shortcut": has_write_shortcut(project, op) and "with_write_shortcut",
        "reference": op.fallback and text.literal(op.reference),
        "onnx": op.onnx and text.literal(op.onnx),
        "shardable": text.mapping(op.shardable),
        "flops": op.flops and f"lambda call: {Expressions().code(op.flops)}",
    }
    return functions, text.construct("Op", [name], fields, 5)


def has_write_shortcut(project: Project, op: Op) -> bool:
    is_differentiable = bool(op.schema.mutated and op.autograd.covered_by_derivatives)
    if not is_differentiable or op.schema.has_tensor_lists:
        return False
    fast_path = choose_fast_path(project, op)
    return not fast_path or bool(fast_path.left_out or op.autograd.by_reference)


def policy(autocast: Autocast) -> str:
    casts = {name: text.literal(how) for name, how in autocast.casts.items() if how != "none"}
    fields = {
        "castable": _dtypes(CASTABLE),
        "casts": text.mapping(casts),
        "restored": _names(autocast.restored),
        "output": autocast.output and text.literal(autocast.output),
        "unless_given": _names(autocast.unless_given),
    }
    return text.construct("Policy", [], fields, indent=9)


def _quoted(items: Mapping[str, str]) -> dict[str, str]:
    return {key: text.literal(value) for key, value in items.items()}


def _list(items: list[str]) -> str:
    return text.wrap("[", items, "]", _FIELD_INDENT) if items else ""


def _names(names: list[str] | tuple[str, ...]) -> str:
    return _list(list(map(text.literal, names)))


def _dtypes(names: tuple[str, ...]) -> str:
    return _list([f"torch.{name}" for name in names])


def _signature(op: Op) -> str:
    """A function that is equal for calls which the checks treat alike."""
    rules = op.rules
    nodes = rules.expressions + rules.scratch_expressions
    read = {*rules.axes, *(mention.name for node in nodes for mention in e.mentions(node))}
    is_strided = any(map(reads_strides, nodes))
    names = spell_all(
        (argument.name for argument in op.schema.arguments),
        lambda name: name.endswith("_key") or text.identifier(name) != name,
    )
    keys = []
    for argument in op.schema.arguments:
        if op.kernels == op.cpp_kernels and WRITER not in op.variants:
            key = "routing_key" if argument.holds_tensors else "type_key"
        elif argument.holds_tensors:
            key = "strided_key" if is_strided and argument.name in read else "tensor_key"
        else:
            key = "value_key" if argument.name in read or argument.base == "Device" else "type_key"
        keys.append(f"{key}({names[argument.name]})")
    parameters = ", ".join(names.values())
    return text.wrap(f"lambda {parameters}: (", keys, ")", _FIELD_INDENT) if keys else ""


def _parameter(op: Op, value: Value) -> str:
    entry = op.rules.get(value.name)
    source = op.schema.source_of(value) if value in op.schema.returns else None
    default = _as_dispatched(value.default.value, value.base) if value.default else None
    fields = {
        "is_list": value.is_list,
        "is_optional": value.is_optional,
        "has_optional_items": value in op.schema.returns and value.has_optional_items,
        "is_mutated": value.is_mutated,
        "is_keyword_only": value.is_keyword_only,
        "default": default,
        "length": value.required_length,
        "rule": entry and text.literal(entry.text),
        "arrives_contiguous": op.arrives_contiguous(value),
        "order": entry and value in op.schema.arguments and entry.order,
        "is_host_ok": value.name in op.rules.host_ok,
        "takes_none": value.takes_none,
        "source": source and text.literal(source.name),
    }
    names = [text.literal(value.name), text.literal(value.base)]
    return text.construct("Parameter", names, fields, indent=9)


def _new_value(argument: str, new: Value) -> str:
    fields = {"is_list": new.is_list, "source": text.literal(argument)}
    return text.construct("Parameter", [text.literal(new.name), '"Tensor"'], fields, indent=9)


def _as_dispatched(default: Literal, base: str) -> str:
    """Code for a default, of the type that the dispatcher would give the same value."""
    if default is None:
        return ""
    if isinstance(default, tuple):
        # A tuple, since every call shares it.
        return (
            "("
            + "".join(f"{_as_dispatched(item, base) or None}, " for item in default).strip()
            + ")"
        )
    if base == "Device":
        return f"torch.device({text.literal(default)})"
    if base in ("float", "complex") and isinstance(default, int | float):
        return text.literal(float(default) if base == "float" else complex(default))
    return text.literal(default)


def _fold(fold: Fold) -> str:
    dims = [text.mapping(fold.inputs), str(list(fold.results))]
    return text.construct("Fold", dims, {"is_group": fold.is_group}, indent=9)
