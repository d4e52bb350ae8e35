"""How a printed function takes the arguments that the dispatcher passes, and passes them on."""

from __future__ import annotations

from opgen.emit.python import text
from opgen.emit.python.scopes import OpScope
from opgen.model.schema import Literal, Value


def dispatched_parameters(scope: OpScope, is_public: bool = False) -> tuple[list[str], list[str]]:
    """The parameters, and the lines that fetch those whose names Python or the runtime has taken.

    The dispatcher leaves out the arguments that have their default.
    """
    positional, by_keyword, fetches = [], [], []
    has_default = False
    for argument in (scope.op.front if is_public else scope.op).schema.arguments:
        name = scope.value(argument.name)
        if not argument.is_keyword_only:
            has_default |= argument.default is not None
            positional.append(f"{name}={default_of(argument)}" if has_default else name)
        elif name == argument.name:
            by_keyword.append(f"{name}={default_of(argument)}" if argument.default else name)
        else:
            given = f"{text.literal(argument.name)}, {default_of(argument)}"
            fetches.append(f"{name} = {scope.local('keywords')}.get({given})")
    parameters = positional + (["*", *by_keyword] if by_keyword else [])
    if fetches:
        parameters.append(f"**{scope.local('keywords')}")
    return parameters, fetches


def passed_on(scope: OpScope) -> list[str]:
    return [
        text.keyword_argument(one.name, name) if one.is_keyword_only else name
        for one, name in zip(scope.op.schema.arguments, scope.arguments, strict=True)
    ]


def default_of(argument: Value) -> str:
    return _as_dispatched(argument.default.value if argument.default else None, argument.base)


def _as_dispatched(default: Literal, base: str) -> str:
    """Code for a default, of the type that the dispatcher would give the same value."""
    if isinstance(default, tuple):  # it stays one, since every call shares it
        return text.tupled(_as_dispatched(item, base) for item in default)
    if base == "Device" and default is not None:
        return f"torch.device({text.literal(default)})"
    if base in ("float", "complex") and isinstance(default, int | float):
        return text.literal(float(default) if base == "float" else complex(default))
    return text.literal(default)
