"""The C++ signature of a kernel, in each kernel API."""

from __future__ import annotations

from dataclasses import dataclass

from opgen.emit.cpp import text
from opgen.emit.templating import wrap
from opgen.lowering.names import spell_all
from opgen.model import expr as e
from opgen.model.kernels import Kernel, Origin
from opgen.model.project import Op, Project
from opgen.model.schema import BaseType, ListType, OptionalType, Type, Value

_PLAIN = {
    "int": "int64_t", "SymInt": "int64_t", "float": "double", "bool": "bool", "SymBool": "bool",
    "str": "std::string",
}  # fmt: skip
_OWNERS = {
    "aten": {
        **_PLAIN,
        "Tensor": "at::Tensor",
        "complex": "c10::complex<double>",
        "Scalar": "at::Scalar",
        "ScalarType": "at::ScalarType",
        "Device": "at::Device",
        "Layout": "at::Layout",
        "MemoryFormat": "at::MemoryFormat",
        "Generator": "at::Generator",
    },
    "stable": {
        **_PLAIN,
        "Tensor": "torch::stable::Tensor",
        "ScalarType": "torch::headeronly::ScalarType",
        "Device": "torch::stable::Device",
        "Layout": "torch::headeronly::Layout",
        "MemoryFormat": "torch::headeronly::MemoryFormat",
    },
}
# What the adapter that calls the kernel names.
_TAKEN = frozenset("""
    call returned probe check_fits check_count pick returned_as with_type concrete to_value
    output_for
    OptionalList Numbers NoValue Reader TypeOf Value
""".split())  # fmt: skip  # noqa: SIM905
_VIEWS = {
    "at::ArrayRef<int64_t>": "at::IntArrayRef",
    "at::ArrayRef<at::Tensor>": "at::TensorList",
    "std::optional<at::IntArrayRef>": "at::OptionalIntArrayRef",
    "torch::headeronly::HeaderOnlyArrayRef<int64_t>": "torch::headeronly::IntHeaderOnlyArrayRef",
}


def _inline_type(expr: e.Expr) -> str:
    """A type to show in a message, where only the kernel's declaration has the real one."""
    if isinstance(first := e.outcomes(expr)[0], e.CppName):
        return f"decltype({first.name})"
    return "std::optional<auto>" if expr.kind is e.Kind.NONE else ""


@dataclass(frozen=True)
class Signatures:
    project: Project
    op: Op

    def names(self, kernel: Kernel) -> dict[str, str]:
        given = dict.fromkeys(passed.value.name for passed in kernel.arguments)
        return spell_all(given, lambda name: text.is_reserved(name) or name in _TAKEN)

    def function(self, kernel: Kernel) -> str:
        if kernel.origin is Origin.CPP:
            return kernel.target
        name = text.identifier(self.op.kernel_name)
        return f"{text.namespace(self.project.kernel_namespace)}::{kernel.key.lower()}::{name}"

    def declaration(self, kernel: Kernel, name: str, closing: str = ")") -> str:
        names, parameters = self.names(kernel), []
        for passed in kernel.arguments:
            if passed.value in self.op.outputs:
                type_ = f"{self.local(passed.value)}&"
            else:
                type_ = _inline_type(passed.expr) or self.parameter(passed.value)
            # What is passed twice is named once.
            parameters.append(f"{type_} {names.pop(passed.value.name, '')}".rstrip())
        return wrap(f"{'auto' if kernel.picks else self.returned()} {name}(", parameters, closing)

    def returned(self) -> str:
        results = () if self.op.is_structured else self.op.schema.returns
        types = [
            f"{self.owner(result.type)}&" if self.is_reference(result) else self.owner(result.type)
            for result in results
        ]
        if len(types) > 1:
            return f"std::tuple<{', '.join(types)}>"
        return types[0] if types else "void"

    def is_reference(self, result: Value) -> bool:
        is_argument = result.is_mutated and not self.op.schema.may_be_fresh(result)
        return is_argument and isinstance(result.type, BaseType)

    def owner(self, type_: Type) -> str:
        """The type that holds a value."""
        match type_:
            case BaseType():
                return _OWNERS[self.project.kernel_api][type_.name]
            case OptionalType():
                return f"std::optional<{self.owner(type_.element)}>"
        return f"std::vector<{self.owner(type_.element)}>"

    def local(self, value: Value) -> str:
        """The type that holds an argument while the kernel runs."""
        if value in self.op.outputs and not value.is_list:
            return self.owner(BaseType("Tensor"))
        if not isinstance(value.required_type, ListType):
            return self.owner(value.type)
        container, is_viewed = self.container(value.required_type)
        if not value.is_optional:
            return container
        element = self.owner(value.required_type.element)
        return f"OptionalList<{element}>" if is_viewed else f"std::optional<{container}>"

    def container(self, type_: ListType) -> tuple[str, bool]:
        """What holds a list, and whether the kernel gets a view of it."""
        element = self.owner(type_.element)
        if element == "bool" and type_.size:
            return f"std::array<bool, {type_.size}>", False
        if element == "std::optional<at::Tensor>":
            return f"c10::List<{element}>", False
        return f"std::vector<{element}>", element != "bool" and "stable::Tensor" not in element

    def parameter(self, value: Value) -> str:
        type_ = value.required_type
        by_reference = value.base in ("Tensor", "Scalar")
        if isinstance(type_, ListType):
            spelling, is_viewed = self.container(type_)
            by_reference = not is_viewed and not spelling.startswith("std::array")
            if is_viewed:
                is_aten = self.project.kernel_api == "aten"
                view = "at::ArrayRef" if is_aten else "torch::headeronly::HeaderOnlyArrayRef"
                spelling = f"{view}<{self.owner(type_.element)}>"
                spelling = _VIEWS.get(spelling, spelling)
        elif value.is_mutated and not value.is_optional:
            return f"{self.owner(type_)}&"
        else:
            spelling = "std::string_view" if value.base == "str" else self.owner(type_)
        if value.is_optional:
            spelling = f"std::optional<{spelling}>"
        return f"const {spelling}&" if by_reference else _VIEWS.get(spelling, spelling)
