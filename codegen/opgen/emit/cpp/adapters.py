"""The function that takes a call's boxed values to a C++ kernel, and its results back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opgen.emit.cpp import text
from opgen.emit.cpp.expressions import Expressions
from opgen.emit.cpp.kernels import declared_kernels
from opgen.emit.cpp.signatures import Signatures
from opgen.emit.templating import indented, wrap
from opgen.lowering.instances import Instance, has_own_files, instances_of, words_of
from opgen.lowering.names import unused
from opgen.model import expr as e
from opgen.model.devices import DEVICES
from opgen.model.expr import Expr, Kind, kind_of
from opgen.model.kernels import Kernel, Passed
from opgen.model.project import EXPLICIT, IMPLICIT, Op, Project
from opgen.model.schema import BaseType, Value

_ROLES = {IMPLICIT: "composite", EXPLICIT: "fallback"}
_NUMBERS = ("int", "SymInt", "float")


@dataclass(frozen=True)
class Adapter:
    kernel: Kernel
    name: str
    macro: str  # without which the kernel is not compiled
    lines: list[str]
    namespace: str  # empty if it stands in its op's own file
    variables: frozenset[str]  # of the rules, that it reads

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}" if self.namespace else self.name


def role_of(kernel: Kernel) -> str:
    """The end of the names of its functions."""
    return "_".join(filter(None, [key_role(kernel.key), kernel.name]))


def key_role(key: str) -> str:
    return _ROLES.get(key, key.lower())


def macro_of(op: Op, kernel: Kernel) -> str:
    """What a build defines if it has the kernel, unless every build has it."""
    if kernel.own_build:
        return f"OPGEN_WITH_{op.schema.flat_name}_{kernel.name}"
    return DEVICES[kernel.key].macro if kernel.key in DEVICES else ""


def adapter(project: Project, op: Op, kernel: Kernel) -> Adapter:
    """The one that the op's file names. It may only pass the call on to one of `instances`."""
    name = f"run_{role_of(kernel)}"
    if made := instances(project, op, kernel):
        return Adapter(
            kernel, name, macro_of(op, kernel), _choice_of(op, kernel, made), "", frozenset()
        )
    return _adapter(project, op, kernel, name, {})


def instances(project: Project, op: Op, kernel: Kernel) -> list[Adapter]:
    """The adapters that have a file each."""
    if kernel in declared_kernels(project, op) or not has_own_files(kernel):
        return []
    return [
        _adapter(project, op, kernel, "_".join(["instance", role_of(kernel), *words_of(one)]), one)
        for one in instances_of(kernel)
    ]


def _adapter(project: Project, op: Op, kernel: Kernel, name: str, instance: Instance) -> Adapter:
    template = tuple(
        instance.get(p, p) if isinstance(p, e.Instanced) else p for p in kernel.template
    )
    body = _Body(project, op, kernel, template)
    nodes = [*kernel.expressions, *(node for part in template for node in part.walk())]
    return Adapter(
        kernel,
        name,
        macro_of(op, kernel),
        body.unbox() + body.with_types(body.check_numbers_fit() + body.call()),
        "" if body.is_declared else f"calls_of_{op.schema.flat_name}",
        frozenset(node.name for node in nodes if isinstance(node, e.Variable)),
    )


def _choice_of(op: Op, kernel: Kernel, made: list[Adapter]) -> list[str]:
    cpp = Expressions(op)
    lines = [wrap("constexpr Step instances[] = {", (one.qualified_name for one in made), "};", 2)]
    lines.append("size_t index = 0;")
    for part in kernel.instanced:
        value = cpp.code(part.subject)
        if part.kind is not Kind.DTYPE:
            value = (
                f"concrete({cpp.typed(part.subject, part.kind)})"
                if part.kind is Kind.INT
                else f"bool({value})"
            )
        options = cpp.listed(map(cpp.code, part.options))
        lines.append(f"index = index * {len(part.options)} + place_among({value}, {options});")
    return [*lines, "instances[index](call);"]


class _Body:
    def __init__(
        self, project: Project, op: Op, kernel: Kernel, template: tuple[Expr, ...]
    ) -> None:
        self.project, self.op, self.kernel = project, op, kernel
        self.signatures, self.cpp = Signatures(project, op), Expressions(op)
        self.is_declared = kernel in declared_kernels(project, op)
        self.locals = {one.value.name: one for one in kernel.arguments if not self.inline(one.expr)}
        self.names = self.signatures.names(kernel)
        if not kernel.takes_the_schema:  # a local must not hide what an expression calls
            self.names = {name: f"the_{name}" for name in self.names}
        self.types = {
            part: unused(f"{e.mentions(part)[0].name}_type", set(self.names.values()))
            for part in template
            if isinstance(part, e.Instanced)
        }
        self.function = f"::{self.signatures.function(kernel)}"
        if template:
            self.function += f"<{', '.join(map(self.template_argument, template))}>"

    def template_argument(self, part: Expr) -> str:
        if isinstance(part, e.Instanced):
            return self.types[part]
        if part.kind is Kind.DTYPE:
            return f"TypeOf<{self.cpp.code(part)}>"
        return self.inline(part) or self.cpp.code(part)

    def with_types(self, lines: list[str]) -> list[str]:
        for part, type_ in reversed(self.types.items()):
            dtypes = wrap("with_type<", map(self.cpp.code, part.options), ">", 40)
            opening = f"{dtypes}({self.cpp.code(part.subject)}, [&]<class {type_}>() {{"
            lines = [opening, *indented(lines, "  "), "});"]
        return lines

    def inline(self, expr: Expr) -> str:
        """Code for what takes its type from the kernel's parameter, and so needs no local."""
        match expr:
            case e.CppName():
                return f"::{expr.name}"
            case e.Choice() if isinstance(e.outcomes(expr)[0], e.CppName):
                then, otherwise = self.inline(expr.then), self.inline(expr.otherwise)
                return f"({self.cpp.grouped(expr.test)} ? {then} : {otherwise})"
            case e.Constant(kind=Kind.STR):
                return self.cpp.code(expr)
        return "NoValue()" if expr.kind is Kind.NONE else ""

    def arguments(self, probed: Value | None = None) -> list[str]:
        return [
            self.inline(one.expr)
            or ("probe" if one.value == probed else self.names[one.value.name])
            for one in self.kernel.arguments
        ]

    def unbox(self) -> list[str]:
        lines = []
        for name, passed in self.locals.items():
            type_ = "const auto&" if self.can_borrow(passed) else "auto"
            lines.append(f"{type_} {self.names[name]} = {self.read(passed)};")
        return lines

    def can_borrow(self, passed: Passed) -> bool:
        """Where opgen's declaration makes a tensor const, the handle needs no copy."""
        is_stable = self.project.kernel_api == "stable"
        is_const = passed.value.type == BaseType("Tensor") and passed.value not in self.op.outputs
        is_whole = isinstance(passed.expr, e.ValueRef)
        has_same_tensors = is_stable == self.project.target.uses_stable_abi
        return is_const and is_whole and self.is_declared and has_same_tensors

    def read(self, passed: Passed) -> str:
        value, expr, local = passed.value, passed.expr, self.signatures.local(passed.value)
        if self.can_borrow(passed):
            return f"call[{self.cpp.reference(value.name)}]"
        if isinstance(expr, e.ValueRef):
            code = f"call.get<{local}>({self.cpp.reference(expr.name)})"
        else:
            code = f"Reader<{local}>::read({self.boxed(expr, kind_of(value))})"
        if not self.is_declared and local in ("std::vector<int64_t>", "std::vector<double>"):
            return f"Numbers({text.string(value.label)}, {code})"
        return code

    def boxed(self, expr: Expr, kind: Kind) -> str:
        cpp = self.cpp
        match expr:
            case e.Choice():
                then, otherwise = self.boxed(expr.then, kind), self.boxed(expr.otherwise, kind)
                return f"({cpp.grouped(expr.test)} ? {then} : {otherwise})"
            case e.Constant(kind=Kind.NONE):
                return "Value()"
            case e.ValueRef() if expr.kind is kind:
                return f"call.value({cpp.reference(expr.name)})"
            case e.ValueRef(may_be_none=True):
                given = self.boxed(replace(expr, may_be_none=False), kind)
                return f"(call.has({cpp.reference(expr.name)}) ? {given} : Value())"
            case e.Item(sequence=e.ValueRef(kind=Kind.LIST, name=name)) if expr.kind is kind:
                return f"call.item({cpp.reference(name)}, {cpp.code(expr.index)})"
        if kind in (Kind.INT, Kind.FLOAT, Kind.INTS):
            return f"to_value(concrete({cpp.typed(expr, kind)}))"
        if kind is Kind.BOOL:
            return f"to_value(bool({cpp.code(expr)}))"
        return f"to_value({cpp.typed(expr, kind)})"

    def check_numbers_fit(self) -> list[str]:
        if self.is_declared:
            return []
        lines = []
        for value in (one.value for one in self.locals.values()):
            if value.base in _NUMBERS and not value.is_list:
                arguments = (text.string(value.label), self.names[value.name], self.probe(value))
                lines.append(wrap("check_fits(", arguments, ");", indent=2))
        return lines

    def probe(self, value: Value) -> str:
        """A lambda that can be called with whatever the kernel takes for a value."""
        call = f"{self.function}({', '.join(self.arguments(probed=value))})"
        return f"[&](auto probe) -> decltype(void({call})) {{}}"

    def passed(self) -> list[str]:
        """The arguments, where an absent output is an empty optional if the kernel takes one."""
        arguments = self.arguments()
        if self.is_declared:
            return arguments
        for index, one in enumerate(self.kernel.arguments):
            value = one.value
            if value in self.op.outputs and not value.is_list and self.op.rules.may_be_none(value):
                is_there = f"call.has({self.cpp.reference(value.name)})"
                parts = (arguments[index], is_there, self.probe(value))
                arguments[index] = wrap("output_for(", parts, ")", indent=6)
        return arguments

    def call(self) -> list[str]:
        schema, place, arguments = self.op.schema, self.cpp.reference, self.passed()
        only_gives_back = all(result.is_mutated for result in schema.returns)
        makes_no_result = only_gives_back and not any(map(schema.may_be_fresh, schema.returns))
        if self.op.is_structured or makes_no_result:
            filled = (result.name for result in schema.fresh_returns if result.name in self.locals)
            buffers = (
                a.name for a in schema.mutated if self.op.variant_of and a.name in self.locals
            )
            return [
                wrap(f"{self.function}(", arguments, ");", indent=2),
                *(f"call.write_back({place(n)}, to_value({self.names[n]}));" for n in buffers),
                *(f"call.set({place(name)}, std::move({self.names[name]}));" for name in filled),
            ]
        if only_gives_back and not self.kernel.picks:
            results = self.cpp.references(result.name for result in schema.returns)
            kernel = f"[&] {{ return {self.function}({', '.join(arguments)}); }}"
            return [self.cpp.statement("set_if_returned", results, kernel)]
        return [
            wrap(f"const auto returned = {self.function}(", arguments, ");", 2),
            *self.set_results(),
        ]

    def set_results(self) -> list[str]:
        schema, picks, lines = self.op.schema, self.kernel.picks, []
        if not picks and len(schema.returns) > 1:
            picks = tuple(range(len(schema.returns)))
            if not self.is_declared:
                lines.append(f"check_count<{len(picks)}>(returned);")
        for index, result in enumerate(schema.returns):
            if not result.is_mutated or schema.may_be_fresh(result):
                value = f"pick<{picks[index]}>(returned)" if picks else "returned"
                if not self.is_declared:
                    value = f"returned_as<{self.signatures.owner(result.type)}>({value})"
                lines.append(f"call.set({self.cpp.reference(result.name)}, {value});")
        return lines
