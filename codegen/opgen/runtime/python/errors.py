"""The wording of errors. inputs.cpp and results.cpp have the same words."""

from collections.abc import Mapping

from torch import Tensor

from .op import Op
from .values import name_of, show


class _NoDerivative(str):
    """The message of such an error. Its class is exactly NotImplementedError, as in torch."""


def failure(op: Op, message: str) -> RuntimeError:
    return RuntimeError(f"{op.name}: {message}")


def broken_rule(op: Op, label: str, given: object, why: str = "") -> RuntimeError:
    message = f"{label} must be {op.parameters[name_of(label)].rule}, but got {show(given)}"
    return failure(op, f"{message}: {why}" if why else message)


def unmet(op: Op, condition: str, mentioned: Mapping[str, object], why: str = "") -> RuntimeError:
    return failure(op, requirement(op, condition, mentioned, why))


def requirement(op: Op, condition: str, mentioned: Mapping[str, object], why: str = "") -> str:
    shown = [
        _with_value(name, value)
        for name, value in mentioned.items()
        if value is not None or name in op.parameters  # a dim that nothing bound has no value
    ]
    message = f"requires {condition}, but {', '.join(shown)}" if shown else f"requires {condition}"
    return f"{message}: {why}" if why else message


def _with_value(name: str, value: object) -> str:
    if isinstance(value, Tensor) and not value.is_contiguous():
        return f"{name} = {show(value)} with strides {show(value.stride())}"
    return f"{name} = {show(value)}"


def wrong_result(op: Op, name: str, value: object, expected: str = "") -> RuntimeError:
    gave = f"the kernel returned {show(value)} for {name}, whose rule is {op.parameters[name].rule}"
    return failure(op, f"{gave}, here {expected}" if expected else gave)


def not_implemented(op: Op, what: str) -> NotImplementedError:
    return missing_derivative(f"{op.name}: the {what} is not implemented")


def missing_derivative(message: str) -> NotImplementedError:
    return NotImplementedError(_NoDerivative(message))


def is_missing_derivative(error: NotImplementedError) -> bool:
    """A fallback may stand in for such an error, but never for a kernel's own."""
    return any(isinstance(part, _NoDerivative) for part in error.args)


def wrong_arithmetic(op: Op, error: ArithmeticError) -> RuntimeError:
    what = "divides by zero" if isinstance(error, ZeroDivisionError) else "overflows"
    return failure(op, f"an expression {what}")
