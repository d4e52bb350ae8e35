"""The names in `_ops.py`. None may hide another, whatever the YAML calls its ops and arguments."""

from __future__ import annotations

import keyword
from collections.abc import Iterable

from opgen.emit.python import text
from opgen.emit.python.imports import RUNTIME_NAMES
from opgen.lowering.names import unused
from opgen.model.project import Op, Project

_BUILTINS = "abs any complex enumerate float getattr len list max min object sum __debug__"
_ERRORS = "NotImplemented OverflowError ZeroDivisionError"
_GLOBALS = "library math torch _batching _key _late_imports _policy"
_RESERVED = {*RUNTIME_NAMES, *keyword.kwlist, *f"{_BUILTINS} {_ERRORS} {_GLOBALS}".split()}


def _own_names(op: Op) -> list[str]:
    return [*op.values, *op.formula_values, *op.rules.variables]


class ModuleScope:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.ops = {op.schema.full_name: op for op in project.registered_ops}
        self.globals = set(_RESERVED)
        self.taken = self.globals.union(*map(_own_names, self.ops.values()))  # in any function
        self._scopes: dict[str, OpScope] = {}

    def of(self, full_name: str) -> OpScope:
        if full_name not in self._scopes:
            self._scopes[full_name] = OpScope(self, self.ops[full_name])
        return self._scopes[full_name]

    def new_global(self, wanted: str) -> str:
        # A name that starts with two underscores could be one of the module's own.
        name = unused(f"op{wanted}" if wanted.startswith("__") else wanted, self.taken)
        self.taken.add(name)
        self.globals.add(name)
        return name


class OpScope:
    def __init__(self, module: ModuleScope, op: Op) -> None:
        self.module, self.op = module, op
        self._names: dict[tuple[str, str], str] = {}
        self._locals = set(_own_names(op))

    def _global(self, kind: str, wanted: str) -> str:
        if (kind, wanted) not in self._names:
            self._names[kind, wanted] = self.module.new_global(wanted)
        return self._names[kind, wanted]

    @property
    def constant(self) -> str:
        """The name of its `Op`."""
        return self._global("op", self.op.schema.flat_name.upper())

    @property
    def node(self) -> str:
        return self._global("node", f"{self.op.schema.flat_name.upper()}_NODE")

    @property
    def front(self) -> str:
        """The name of the `Op` that callers see."""
        name = f"{self.op.schema.flat_name.upper()}_FRONT"
        return self._global("front", name) if self.op.schema.flags else self.constant

    def kernel_list(self, role: str) -> str:
        return self._global("list", f"{self.op.schema.flat_name}_{role}_KERNELS".upper())

    def function(self, job: str) -> str:
        return self._global("function", f"{self.op.schema.flat_name}_{job}")

    def user_function(self, role: str) -> str:
        return self._global("user", f"{self.op.schema.flat_name}_{role}".upper())

    def value(self, name: str) -> str:
        """An argument, a result, or a variable of the rules."""
        return self.local("{}_", name) if name in _RESERVED else name

    def values(self, names: Iterable[str]) -> list[str]:
        return list(map(self.value, names))

    def local(self, pattern: str, of: str = "") -> str:
        """A name of the generator's own, such as `local("grad_{}", "x")`."""
        if (pattern, of) not in self._names:
            name = pattern.format(of)
            while name in self._locals or name in self.module.globals:
                name += "_"
            self._locals.add(name)
            self.module.taken.add(name)
            self._names[pattern, of] = name
        return self._names[pattern, of]

    @property
    def arguments(self) -> list[str]:
        return self.values(argument.name for argument in self.op.schema.arguments)

    def call(self, function: str, *arguments: str) -> str:
        """A call of one of the runtime's functions that take the op first."""
        return text.call(function, self.constant, *arguments)
