"""Calls to torch in a formula: Python's function, or ATen's op where Python has none that fits."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from ..private.schemas import aten_overloads

# How Python refuses arguments. Their subclasses mean other things, such as no memory left.
_REFUSALS = (TypeError, ValueError, RuntimeError, AssertionError)
_INTEGERS = (int, torch.SymInt)
_NUMBERS = (*_INTEGERS, float, complex, torch.SymFloat)
_ACCEPTS: dict[str, tuple[type, ...]] = {
    "TensorType": (Tensor,), "IntType": _INTEGERS, "SymIntType": _INTEGERS, "FloatType": _NUMBERS,
    "ComplexType": _NUMBERS, "NumberType": (*_NUMBERS, bool), "BoolType": (bool, torch.SymBool),
    "SymBoolType": (bool, torch.SymBool), "StringType": (str,), "ScalarTypeType": (torch.dtype,),
    "LayoutType": (torch.layout,), "MemoryFormatType": (torch.memory_format,),
    "DeviceObjType": (torch.device, str), "GeneratorType": (torch.Generator,),
}  # fmt: skip


class _Misfit(Exception):
    pass


def exists(path: str, aten_name: str) -> bool:
    return bool(_python_function(path) or aten_overloads(aten_name))


@cache
def _python_function(path: str) -> Callable[..., Any] | None:
    found: Any = torch
    for name in path.split(".")[1:]:
        found = getattr(found, name, None)
    return found if callable(found) else None


def call_torch(path: str, aten_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`path` is as in `torch.nn.functional.elu`, or `torch.Tensor.norm` for a method."""
    refusal: Exception = RuntimeError(f"a formula calls {path}, which torch doesn't have")
    is_method = path.startswith("torch.Tensor.")
    if function := _python_function(path):
        try:
            if is_method:
                return getattr(args[0], path.rpartition(".")[2])(*args[1:], **kwargs)
            return _call_out_of_place(function, args, kwargs)
        except _REFUSALS as error:
            if type(error) not in _REFUSALS:
                raise
            refusal = error
    elif aten_overloads(aten_name):
        refusal = TypeError(
            f"a formula calls aten::{aten_name} with arguments that it doesn't take"
        )
    for wraps_numbers in (False, True):
        for overload, parameters in aten_overloads(aten_name):
            try:
                given = _arrange(parameters, args, kwargs, is_method)
                values = [_value(p, given, wraps_numbers) for p in parameters]
            except _Misfit:
                continue
            named = {p.name: v for p, v in zip(parameters, values, strict=True) if p.kwarg_only}
            return overload(*values[: len(values) - len(named)], **named)
    raise refusal


def _call_out_of_place(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """With `inplace=True` the value is the same, but a saved tensor would be overwritten."""
    if not _takes_inplace(function):
        return function(*args, **kwargs)
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.arguments["inplace"] = False
    return function(*bound.args, **bound.kwargs)


@cache
def _takes_inplace(function: Callable[..., Any]) -> bool:
    return (
        isinstance(function, FunctionType) and "inplace" in inspect.signature(function).parameters
    )


def _arrange(parameters: Sequence[Any], args: Any, kwargs: Any, is_method: bool) -> dict[str, Any]:
    names = [parameter.name for parameter in parameters]
    given, rest = {}, list(args)
    if is_method and names:
        given["self" if "self" in names else names[0]] = rest.pop(0)
    free = [p for p in parameters if not p.kwarg_only and p.name not in given]
    for parameter in free[: len(rest)]:
        # As in `x.view(2, 3)`, a list that comes last may be given item by item.
        takes_rest = parameter is free[-1] and parameter.real_type.kind() == "ListType"
        if takes_rest and not isinstance(rest[0], list | tuple) and (rest[1:] or not parameter.N):
            rest = [rest]
        given[parameter.name] = rest.pop(0)
    for keyword, value in kwargs.items():
        name = "self" if keyword == "input" and keyword not in names else keyword
        if name in given or name not in names:
            raise _Misfit
        given[name] = value
    if rest:
        raise _Misfit
    return given


def _value(parameter: Any, given: dict[str, Any], wraps_numbers: bool) -> Any:
    if parameter.name in given:
        return _convert(given[parameter.name], parameter.real_type, parameter.N, wraps_numbers)
    if not parameter.has_default_value():
        raise _Misfit
    return parameter.default_value


def _convert(value: Any, type_: Any, length: int | None, wraps_numbers: bool) -> Any:
    kind = type_.kind()
    if kind == "OptionalType":
        return (
            value
            if value is None
            else _convert(value, type_.getElementType(), length, wraps_numbers)
        )
    if kind == "ListType" and (isinstance(value, list | tuple) or length):
        items = value if isinstance(value, list | tuple) else [value] * (length or 0)
        return [_convert(item, type_.getElementType(), None, wraps_numbers) for item in items]
    if kind == "TensorType" and wraps_numbers and isinstance(value, _NUMBERS):
        return torch.scalar_tensor(value, dtype=_widest_dtype(value))
    accepted = _ACCEPTS.get(kind, ())
    if not isinstance(value, accepted) or (isinstance(value, bool) and bool not in accepted):
        raise _Misfit
    return value


def _widest_dtype(number: Any) -> torch.dtype:
    if isinstance(number, bool | complex):
        return torch.bool if isinstance(number, bool) else torch.complex128
    return torch.int64 if isinstance(number, _INTEGERS) else torch.float64
