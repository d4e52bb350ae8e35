"""The function that takes a call's boxed values to a C++ kernel, and its results back."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.emit.cpp.expressions import Expressions
from opgen.emit.cpp.kernels import declared_kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import wrap
from opgen.model.devices import DEVICES
from opgen.model.project import EXPLICIT, IMPLICIT, Kernel, Op, Project
from opgen.model.schema import BaseType

_NAMES = {IMPLICIT: "run_composite", EXPLICIT: "run_fallback"}


@dataclass(frozen=True)
class Adapter:
    kernel: Kernel
    name: str
    macro: str  # without which the kernel is not compiled
    lines: list[str]


def adapter(project: Project, op: Op, kernel: Kernel) -> Adapter:
    body = _Body(project, op, kernel)
    return Adapter(
        kernel,
        _NAMES.get(kernel.key, f"run_{kernel.key.lower()}"),
        DEVICES[kernel.key].macro if kernel.key in DEVICES else "",
        body.unbox() + body.check_numbers_fit() + body.call(),
    )


class _Body:
    def __init__(self, project: Project, op: Op, kernel: Kernel) -> None:
        self.project, self.op = project, op
        self.signatures, self.cpp = Signatures(project, op), Expressions(op)
        self.names = self.signatures.names
        self.passed = (*op.schema.arguments, *self.signatures.outputs)
        self.function = f"::{self.signatures.function(kernel)}"
        self.is_declared = kernel in declared_kernels(project, op)

    def unbox(self) -> list[str]:
        # Where opgen's declaration makes a tensor const, the kernel can borrow it.
        has_same_tensors = (
            self.project.kernel_api == "stable"
        ) == self.project.target.uses_stable_abi
        lines = []
        for value in self.passed:
            name, place = self.names[value.name], self.cpp.reference(value.name)
            is_const = value.type == BaseType("Tensor") and value not in self.signatures.outputs
            if is_const and self.is_declared and has_same_tensors:
                lines.append(f"const auto& {name} = call[{place}];")
            else:
                lines.append(f"auto {name} = call.get<{self.signatures.local(value)}>({place});")
        return lines

    def check_numbers_fit(self) -> list[str]:
        lines = []
        for value in () if self.is_declared else self.op.schema.arguments:
            if value.base in ("int", "SymInt", "float") and not value.is_list:
                probed = ("probe" if v is value else self.names[v.name] for v in self.passed)
                call = f"{self.function}({', '.join(probed)})"
                probe = f"[&](auto probe) -> decltype(void({call})) {{}}"
                arguments = ("call", self.cpp.reference(value.name), self.names[value.name], probe)
                lines.append(wrap("check_fits(", arguments, ");", indent=2))
        return lines

    def call(self) -> list[str]:
        schema, place = self.op.schema, self.cpp.reference
        arguments = [self.names[value.name] for value in self.passed]
        if self.op.is_structured:
            return [
                wrap(f"{self.function}(", arguments, ");", indent=2),
                *(
                    f"call.set({place(result.name)}, std::move({self.names[result.name]}));"
                    for result in self.signatures.outputs
                ),
            ]
        if not any(map(schema.may_be_fresh, schema.returns)) and all(
            result.is_mutated for result in schema.returns
        ):
            return [wrap(f"{self.function}(", arguments, ");", indent=2)]
        if all(result.is_mutated for result in schema.returns):
            results = self.cpp.references(result.name for result in schema.returns)
            kernel = f"[&] {{ return {self.function}({', '.join(arguments)}); }}"
            return [self.cpp.statement("set_if_returned", results, kernel)]
        opening = f"const {self.signatures.returned()} returned = {self.function}("
        lines = [wrap(opening, arguments, ");", indent=2)]
        for index, result in enumerate(schema.returns):
            if not result.is_mutated or schema.may_be_fresh(result):
                value = f"std::get<{index}>(returned)" if len(schema.returns) > 1 else "returned"
                lines.append(f"call.set({place(result.name)}, {value});")
        return lines
