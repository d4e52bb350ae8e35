"""`_generated/__init__.py`: a typed, documented function for each op."""

from __future__ import annotations

from opgen.emit.names import unused
from opgen.emit.python import text
from opgen.emit.templating import render
from opgen.model.project import Op, Project
from opgen.model.schema import BaseType, OptionalType, Type, Value

_BUILTINS = {
    "int": "int", "SymInt": "int", "float": "float", "bool": "bool", "SymBool": "bool",
    "str": "str", "complex": "complex",
}  # fmt: skip
_TORCH_TYPES = {
    "Tensor": "Tensor", "ScalarType": "dtype", "Device": "device", "Layout": "layout",
    "MemoryFormat": "memory_format", "Generator": "Generator",
}  # fmt: skip
_GLOBALS = ("torch", "Sequence", "builtins", "_is_compiling", "_library", "_repeated")


def function_name(op: Op) -> str:
    return text.identifier(op.schema.flat_name)


def module(project: Project) -> str:
    return _Module(project).text()


class _Module:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.functions = {function_name(op) for op in project.ops}
        # No op or argument may hide a name that the module uses.
        self.taken = self.functions | {a.name for op in project.ops for a in op.schema.arguments}
        self.names = {name: unused(name, self.taken) for name in _GLOBALS}
        self.needs_builtins = False

    def text(self) -> str:
        wrappers = [self.wrapper(op) for op in self.project.ops]
        public = [name for name in map(function_name, self.project.ops) if name[0] != "_"]
        return render(
            "wrappers.py",
            namespace=self.project.namespace,
            alias={name: f" as {new}" * (new != name) for name, new in self.names.items()},
            names=self.names,
            needs_builtins=self.needs_builtins,
            exports=text.wrap("__all__ = [", map(text.literal, sorted(public)), "]"),
            wrappers=wrappers,
        )

    def wrapper(self, op: Op) -> dict[str, str]:
        schema = op.schema
        parameters = list(map(self.parameter, schema.arguments))
        positional = sum(not argument.is_keyword_only for argument in schema.arguments)
        if positional < len(parameters):
            parameters.insert(positional, "*")
        returns = [self.annotation(r.type, False, op.rules.may_be_none(r)) for r in schema.returns]
        returned = f"{self.builtin('tuple')}[{', '.join(returns)}]" if len(returns) > 1 else None
        closing = f") -> {returned or next(iter(returns), 'None')}:"

        overload = f"{self.names['torch']}.ops"
        for name in (self.project.namespace, schema.name, schema.overload or "default"):
            overload = text.attribute(overload, name)
        direct = unused(f"_call_{schema.flat_name}", self.taken)
        self.taken.add(direct)
        names = [text.identifier(argument.name) for argument in schema.arguments]
        return {
            "signature": text.wrap(f"def {function_name(op)}(", parameters, closing),
            "docstring": text.docstring(_documentation(self.project, op)),
            "traced": text.wrap(f"return {overload}(", map(self.traced, schema.arguments), ")", 8),
            "direct": text.wrap(f"return {direct}(", names, ")", indent=4),
            "binding": f'{direct} = {self.names["_library"]}.bind("{schema.full_name}")',
        }

    def parameter(self, value: Value) -> str:
        declared = f"{text.identifier(value.name)}: {self.annotation(value.type, True)}"
        if value.default is None:
            return declared
        default = value.default.value
        if isinstance(default, tuple) and not value.default.text.startswith("["):
            default = default[0]
        return f"{declared} = {text.literal(default, self.names['torch'])}"

    def traced(self, value: Value) -> str:
        passed = name = text.identifier(value.name)
        if value.list_size:
            passed = f"{self.names['_repeated']}({name}, {value.list_size})"
        if not value.is_keyword_only:
            return passed
        return f"{name}={passed}" if name == value.name else f'**{{"{value.name}": {passed}}}'

    def builtin(self, name: str) -> str:
        self.needs_builtins |= name in self.functions
        return f"{self.names['builtins']}.{name}" if name in self.functions else name

    def annotation(self, type_: Type, is_argument: bool, may_be_none: bool = False) -> str:
        if isinstance(type_, OptionalType):
            return self.annotation(type_.element, is_argument, may_be_none=True)
        if not isinstance(type_, BaseType):
            element = self.annotation(type_.element, is_argument)
            options = [element] * bool(is_argument and type_.size)
            container = self.names["Sequence"] if is_argument else self.builtin("list")
            options.append(f"{container}[{element}]")
        elif type_.name in _TORCH_TYPES:
            options = [f"{self.names['torch']}.{_TORCH_TYPES[type_.name]}"]
            options += [self.builtin("str")] * (is_argument and type_.name == "Device")
        elif type_.name == "Scalar":
            options = list(map(self.builtin, ("int", "float", "complex")))
        else:
            options = [self.builtin(_BUILTINS[type_.name])]
        return " | ".join(options + ["None"] * may_be_none)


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
    paragraphs += [f"{title}:\n    " + "\n    ".join(rows) for title, rows in sections.items() if rows]
    return "\n\n".join(paragraphs)
