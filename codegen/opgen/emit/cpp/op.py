"""The C++ file of one op: its rules, kernel adapters and formulas, and what ties them together."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import TYPES
from opgen.emit.cpp.formulas import RESTORE_LINE, Formulas
from opgen.emit.cpp.kernels import cpp_kernels, declared_kernels
from opgen.emit.cpp.rules import Rules
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import render, wrap
from opgen.model.expr import Kind, kind_of
from opgen.model.formula_uses import uses
from opgen.model.project import Formula, Kernel, Op, Origin, Project
from opgen.model.schema import BaseType, OptionalType, Type, Value

_VARIABLE_TYPES = {Kind.INT: "Dim", Kind.DTYPE: "DType", Kind.INTS: "Group"}
_ADAPTERS = {"CompositeImplicitAutograd": "composite", "CompositeExplicitAutograd": "fallback"}


@dataclass(frozen=True)
class _Function:
    name: str
    lines: list[str]
    parameter: str = "Call"
    needs_cuda: bool = False


def source_path(op: Op) -> str:
    return f"csrc/generated/ops/{op.schema.flat_name}.cpp"


def source(project: Project, op: Op) -> str:
    return _OpFile(project, op).text()


class _OpFile:
    def __init__(self, project: Project, op: Op) -> None:
        self.project = project
        self.op = op
        self.rules = Rules(op)
        self.formulas = Formulas(project, op)
        self.signatures = Signatures(project, op)
        self.functions: list[_Function] = []
        self.place, self.places = self.rules.place, self.rules.places

    def text(self) -> str:
        parts = [self.signature, self.checks]
        is_native = self.project.abi == "native"
        parts += (
            [self.kernels, self.autocast, self.autograd] if is_native else [self.stable_kernels]
        )
        sections = [lines for part in parts if (lines := part())]
        rendered = render(
            "op.cpp",
            comment=text.comment(f"{self.project.namespace}::{self.op.schema}"),
            includes=self.includes(),
            places=self.place_declarations(),
            variables=self.variable_declarations(),
            functions=self.functions,
            sections=sections,
            namespace=text.string(self.project.namespace),
            schema=text.string(str(self.op.schema)),
        )
        lines = rendered.split("\n")
        for index, line in enumerate(lines):
            if line.lstrip() == RESTORE_LINE:
                lines[index] = f'#line {index + 2} "{source_path(self.op)}"'
            elif line.lstrip().startswith("#"):
                lines[index] = line.lstrip()
        return "\n".join(lines)

    def includes(self) -> list[str]:
        runtime = "formula" if self.op.autograd.formulas else "op"
        lines = [f'#include "../opgen/{runtime if self.project.abi == "native" else "entry"}.h"']
        if declared_kernels(self.project, self.op):
            lines.append(f'#include "../kernels/{self.op.schema.flat_name}.h"')
        if any(kernel.origin is Origin.CPP for kernel in self.op.kernels):
            headers = self.project.build["headers"]
            lines += [f"#include {h if h.startswith('<') else text.string(h)}" for h in headers]
        for header, directive in sorted(self.formulas.headers.items()):
            lines += [directive, f"#include <{header}>"]
        return lines + [RESTORE_LINE] * bool(self.formulas.headers)

    def place_declarations(self) -> list[str]:
        lines = []
        for index, value in enumerate(self.op.schema.values.values()):
            type_ = f"Arg<{TYPES[kind_of(value)]}>" if kind_of(value) in TYPES else "Place"
            lines.append(f"{type_} {self.rules.names[value.name]}{{{index}}}")
        return lines

    def variable_declarations(self) -> list[str]:
        counts = {True: 0, False: 0}
        lines = []
        for name, kind in self.op.rules.variables.items():
            index = counts[kind is Kind.INTS]
            counts[kind is Kind.INTS] += 1
            lines.append(f'{_VARIABLE_TYPES[kind]} {self.rules.names[name]}{{{index}, "{name}"}}')
        return lines

    def signature(self) -> list[str]:
        schema = self.op.schema
        lines = [
            wrap(f"op.{name}({{", map(_parameter, values), "});", indent=2)
            for name, values in (("arguments", schema.arguments), ("returns", schema.returns))
            if values
        ]
        for result in schema.returns:
            if aliased := schema.source_of(result):
                places = f"{self.place(result.name)}, {self.place(aliased.name)}"
                lines.append(f"op.returns_argument({places});")
        if self.op.tags:
            lines.append(wrap("op.tags({", map(text.string, self.op.tags), "});", indent=2))
        return lines

    def checks(self) -> list[str]:
        rules, lines = self.op.rules, []
        if rules.variables:
            groups = sum(kind is Kind.INTS for kind in rules.variables.values())
            lines.append(f"op.variables({len(rules.variables) - groups}, {groups});")
        for name, dtypes in rules.dtypes.items():
            opening = f"op.dtypes({self.place(name)}, {{"
            lines.append(wrap(opening, map(text.dtype, dtypes), "});", indent=2))
        for value in self.op.schema.values.values():
            if entry := rules.get(value.name):
                layout = ", Layout::contiguous" * self.op.arrives_contiguous(value)
                lines.append(
                    f"op.rule({self.place(value.name)}, {text.string(entry.text)}{layout});"
                )
        for name, body, more in (
            ("bind", self.rules.bind(), ", /*has_computed_dims=*/true" * rules.has_computed_dims),
            ("require", self.rules.require(), ""),
            ("plan", self.rules.plan(), ""),
        ):
            if body:
                self.functions.append(_Function(name, body))
                lines.append(f"op.{name}({name}{more});")
        return lines

    def kernels(self) -> list[str]:
        lines = ["op.structured();"] * self.op.is_structured
        for kernel in self.op.kernels:
            key = f"Key::{kernel.key}"
            if kernel not in cpp_kernels(self.op):
                lines.append(f"op.python_kernel({key});")
                continue
            added = [f"op.kernel({key}, {self.add_adapter(kernel)});"]
            if kernel.key == "CUDA":
                unbuilt = f"op.kernel_not_built({key});"
                added = ["#ifdef OPGEN_WITH_CUDA", *added, "#else", unbuilt, "#endif"]
            lines += added + [f"op.nondeterministic({key});"] * kernel.is_nondeterministic
        return lines

    def stable_kernels(self) -> list[str]:
        types = (text.string(_bare(value.type)) for value in self.op.schema.values.values())
        lines = [wrap("op.types({", types, "});", indent=2)]
        lines += ["op.structured();"] * self.op.is_structured
        for kernel in cpp_kernels(self.op):
            added = f"add_kernel<{self.add_adapter(kernel)}>(op, Key::{kernel.key});"
            lines += (
                ["#ifdef OPGEN_WITH_CUDA", added, "#endif"] if kernel.key == "CUDA" else [added]
            )
        return lines

    def add_adapter(self, kernel: Kernel) -> str:
        name = f"run_{_ADAPTERS.get(kernel.key, kernel.key.lower())}"
        self.functions.append(
            _Function(name, self.adapter(kernel), needs_cuda=kernel.key == "CUDA")
        )
        return name

    def adapter(self, kernel: Kernel) -> list[str]:
        signatures, names = self.signatures, self.signatures.names
        passed = (*self.op.schema.arguments, *signatures.outputs)
        # Where opgen's declaration makes a tensor const, the kernel can borrow it.
        is_declared = kernel in declared_kernels(self.project, self.op)
        can_borrow = is_declared and (
            self.project.kernel_api == "aten" or self.project.abi == "stable"
        )
        lines = [
            f"const auto& {names[v.name]} = call[{self.place(v.name)}];"
            if can_borrow and v.type == BaseType("Tensor") and v not in signatures.outputs
            else f"auto {names[v.name]} = call.get<{signatures.local(v)}>({self.place(v.name)});"
            for v in passed
        ]
        returns = self.op.schema.returns
        keeps_result = not self.op.is_structured and not all(r.is_mutated for r in returns)
        opening = f"const {signatures.returned()} returned = " * keeps_result
        opening += f"::{signatures.function(kernel)}("
        lines.append(wrap(opening, (names[value.name] for value in passed), ");", indent=2))
        for index, result in enumerate(returns):
            if not result.is_mutated:
                value = f"std::get<{index}>(returned)" if len(returns) > 1 else "returned"
                value = f"std::move({names[result.name]})" if self.op.is_structured else value
                lines.append(f"call.set({self.place(result.name)}, {value});")
        return lines

    def autocast(self) -> list[str]:
        autocast = self.op.autocast
        if autocast is None:
            return []
        casts = ((name, cast) for name, cast in autocast.casts.items() if cast != "none")
        lines = [f"op.cast({self.place(name)}, Cast::{cast});" for name, cast in casts]
        if autocast.output:
            places = f"{self.places(autocast.restored)}, {self.place(autocast.output)}"
            if autocast.unless_given:
                places += f", /*unless_given=*/{self.places(autocast.unless_given)}"
            lines.append(f"op.restore_dtype({places});")
        return lines

    def autograd(self) -> list[str]:
        autograd = self.op.autograd
        if self.op.is_implicit or not (autograd.inputs or autograd.results):
            return []
        sides = (self.places(autograd.inputs), self.places(autograd.results))
        lines = [wrap("op.differentiable(", sides, ");", indent=2)]
        lines += map(self.formula, autograd.formulas)
        if autograd.covered_by_tangents:
            lines.append(f"op.tangents_cover({self.places(autograd.covered_by_tangents)});")
        return lines + ["op.has_opaque_results();"] * autograd.has_opaque_results

    def formula(self, formula: Formula) -> str:
        kind = "derivative" if formula in self.op.autograd.derivatives else "tangent"
        name = f"{kind}_of_{formula.targets[0]}"
        self.functions.append(_Function(name, self.formulas.body(formula), "Derivative"))
        used = uses(self.op, formula)
        arguments = [self.places(formula.targets), name]
        if kind == "derivative":
            fields = [f".tensors = {self.places(used.tensors)}"] * bool(used.tensors)
            fields += [f".shapes = {self.places(used.shapes)}"] * bool(used.shapes)
            arguments.append("{" + ", ".join(fields + [".dims = true"] * used.dims) + "}")
        elif used.dims:
            arguments.append("/*uses_dims=*/true")
        return wrap(f"op.{kind}(", arguments, ");", indent=2)


def _bare(type_: Type) -> str:
    """Without aliases and list sizes."""
    if isinstance(type_, BaseType):
        return type_.name
    return _bare(type_.element) + ("?" if isinstance(type_, OptionalType) else "[]")


def _parameter(value: Value) -> str:
    flags = {
        "kTensors": value.holds_tensors,
        "kMutated": value.is_mutated,
        "kOptional": value.is_optional,
        "kDevice": kind_of(value) is Kind.DEVICE,
        "kDType": kind_of(value) is Kind.DTYPE,
    }
    parts = [text.string(value.name), " | ".join(f"Op::{f}" for f, holds in flags.items() if holds)]
    if value.required_length:
        parts = [parts[0], parts[1] or "0", str(value.required_length)]
    return "{" + ", ".join(filter(None, parts)) + "}"
