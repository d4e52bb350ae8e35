"""The C++ file of one op. Its shape is in op.cpp.j2; this supplies the parts."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.emit.cpp import adapters, text
from opgen.emit.cpp.expressions import TYPES, Expressions
from opgen.emit.cpp.fast_path import FastFormula, choose_fast_path
from opgen.emit.cpp.formulas import callee_name
from opgen.emit.cpp.kernel_lists import kernel_lists
from opgen.emit.cpp.kernels import declared_kernels
from opgen.emit.cpp.rules import arrangement_of, rule_functions
from opgen.emit.templating import render, wrap
from opgen.model import expr as e
from opgen.model.dtypes import CASTABLE
from opgen.model.expr import Kind, kind_of
from opgen.model.formula_uses import uses
from opgen.model.project import Op, Project
from opgen.model.schema import BaseType, OptionalType, Type, Value

_VARIABLE_TYPES = {Kind.INT: "Dim", Kind.DTYPE: "DType", Kind.INTS: "Group"}


def source_path(project: Project, op: Op) -> str:
    return f"{project.generated_dir}/ops/{op.schema.flat_name}.cpp"


def source(project: Project, op: Op) -> str:
    cpp, fast_path = Expressions(op), choose_fast_path(project, op)
    formulas = fast_path.formulas if fast_path else []
    nodes = (node for fast in formulas for node in fast.formula.expressions)
    callees = {callee_name(n.callee): n.callee for n in nodes if isinstance(n, e.OpCall)}
    made = [adapters.adapter(project, op, kernel) for kernel in op.cpp_kernels]
    instances = [one for k in op.cpp_kernels for one in adapters.instances(project, op, k)]
    variables = _variables(cpp, op)
    return render(
        "op.cpp",
        project=project,
        op=op,
        cpp=cpp,
        text=text,
        wrap=wrap,
        includes=_includes(project, op, has_formulas=bool(formulas)),
        places=places(cpp, op),
        variables=list(variables.values()),
        shared_variables=[variables[name] for name in shared_variables(made + instances)],
        elsewhere=[one for one in made + instances if one.namespace],
        lists=kernel_lists(op, made),
        group_count=list(op.rules.variables.values()).count(Kind.INTS),
        arguments=[_parameter(op, value) for value in op.schema.arguments],
        returns=[_parameter(op, value) for value in op.schema.returns],
        scratch=[_parameter(op, value) for value in op.rules.scratch_values],
        types=[text.string(_bare(value.type)) for value in op.schema.values.values()],
        rules=rule_functions(op, cpp),
        arrangement_of=arrangement_of,
        adapters=made,
        has_fast_path=fast_path is not None,
        castable=list(map(text.dtype, CASTABLE)),
        callees=callees,
        formulas=[(fast, _saved_for(cpp, op, fast)) for fast in formulas],
        integer_limit=min(filter(None, (fast.integer_limit for fast in formulas)), default=0),
    )


def _includes(project: Project, op: Op, has_formulas: bool) -> list[str]:
    headers = ["../opgen/formula.h" if has_formulas else "../opgen/entry.h"]
    if any(e.reads_capability(one.expr) for kernel in op.cpp_kernels for one in kernel.conditions):
        headers.append("../opgen/capability.h")
    if declared_kernels(project, op):
        headers.append(f"../kernels/{op.kernel_name}.h")
    return list(map(text.string, headers))


def places(cpp: Expressions, op: Op) -> list[str]:
    lines = []
    for index, value in enumerate(op.values.values()):
        type_ = f"Arg<{TYPES[kind_of(value)]}>" if kind_of(value) in TYPES else "Place"
        lines.append(f"{type_} {cpp.names[value.name]}{{{index}}}")
    return lines


def _variables(cpp: Expressions, op: Op) -> dict[str, str]:
    """Dims and dtypes share one numbering; groups have their own."""
    groups = [name for name, kind in op.rules.variables.items() if kind is Kind.INTS]
    singles = [name for name in op.rules.variables if name not in groups]
    return {
        name: f'{declaration(cpp, op, name)}{{{index}, "{name}"}}'
        for names in (singles, groups)
        for index, name in enumerate(names)
    }


def declaration(cpp: Expressions, op: Op, variable: str) -> str:
    return f"{_VARIABLE_TYPES[op.rules.variables[variable]]} {cpp.names[variable]}"


def shared_variables(of_op: Iterable[adapters.Adapter]) -> list[str]:
    """The variables that an op's file defines for its adapters in other files.

    Those files hold the user's kernels, and so must not change when a rule renumbers a variable.
    """
    return sorted({name for one in of_op if one.namespace for name in one.variables})


def _saved_for(cpp: Expressions, op: Op, fast: FastFormula) -> list[str]:
    used, fields = uses(op, fast.formula), []
    if used.tensors:
        fields.append(f".tensors = {cpp.references(used.tensors)}")
    if used.shapes:
        fields.append(f".shapes = {cpp.references(used.shapes)}")
    return [*fields, ".dims = true"] if used.dims else fields


def _bare(type_: Type) -> str:
    """Without aliases and list sizes."""
    if isinstance(type_, BaseType):
        return type_.name
    return _bare(type_.element) + ("?" if isinstance(type_, OptionalType) else "[]")


def _parameter(op: Op, value: Value) -> str:
    flags = {
        "kTensors": value.holds_tensors,
        "kMutated": value.is_mutated,
        "kOptional": value.is_optional,
        "kDevice": kind_of(value) is Kind.DEVICE,
        "kDType": kind_of(value) is Kind.DTYPE,
        "kHostOk": value.name in op.rules.host_ok,
        "kTakesNone": value.takes_none,
        "kOptionalItems": value in op.schema.returns and value.has_optional_items,
        "kPadded": value.name in op.rules.results and op.rules.results[value.name].is_aligned,
    }
    parts = [text.string(value.name), " | ".join(f"Op::{f}" for f, holds in flags.items() if holds)]
    if value.required_length:
        parts = [parts[0], parts[1] or "0", str(value.required_length)]
    return "{" + ", ".join(filter(None, parts)) + "}"
