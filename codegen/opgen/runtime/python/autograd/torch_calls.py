"""Calls to torch in a formula: Python's function, or ATen's op where Python has none that fits."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import Argument, Tensor

from ..private.schemas import aten_overloads

if TYPE_CHECKING:
    from torch import JitType

# How Python and torch's argument parser word a call that fits no signature.
_BAD_CALL = re.compile(r"[\w.]+\(\):? (argument|got|missing|received|takes) ")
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
    """The arguments don't fit an ATen overload."""


def exists(path: str, aten_name: str) -> bool:
    return bool(_python_function(path) or aten_overloads(aten_name))


@cache
def _python_function(path: str) -> Callable[..., Any] | None:
    found: object = torch
    for name in path.split(".")[1:]:
        found = getattr(found, name, None)
    return found if callable(found) else None


def call_torch(path: str, aten_name: str, /, *args: object, **kwargs: object) -> Any:
    """`path` is as in `torch.nn.functional.elu`, or `torch.Tensor.norm` for a method."""
    is_method = path.startswith("torch.Tensor.")
    refusal: Exception
    if function := _python_function(path):
        if is_method:  # which a subclass may override
            function = getattr(args[0], path.rpartition(".")[2])
        positional, named = (args[1:], kwargs) if is_method else _out_of_place(path, args, kwargs)
        try:
            return function(*positional, **named)
        except (TypeError, RuntimeError) as error:
            if not _is_signature_mismatch(error, path, aten_name):
                raise
            refusal = error
    elif aten_overloads(aten_name):
        message = f"a formula calls aten::{aten_name} with arguments that it doesn't take"
        refusal = TypeError(message)
    else:
        raise RuntimeError(f"a formula calls {path}, which torch doesn't have")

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


def _is_signature_mismatch(error: Exception, path: str, aten_name: str) -> bool:
    """Whether the call was refused before the function's body began.

    A builtin has no signature to inspect, so only its error can tell.
    """
    if path.startswith("torch.ops."):  # which quote the schema that the arguments don't match
        return f"Declaration: aten::{aten_name}" in str(error)
    entered_python = error.__traceback__ is not None and error.__traceback__.tb_next is not None
    if entered_python or not isinstance(error, TypeError):
        return False
    return _BAD_CALL.match(str(error)) is not None


def _out_of_place(
    path: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """With `inplace=True` the value is the same, but a saved tensor would be overwritten."""
    position = _position_of_inplace(path)
    if position is None:
        return args, kwargs
    if position < len(args):
        return (*args[:position], False, *args[position + 1 :]), kwargs
    return args, {**kwargs, "inplace": False}


@cache
def _position_of_inplace(path: str) -> int | None:
    function = _python_function(path)
    if not isinstance(function, FunctionType):
        return None
    names = list(inspect.signature(function).parameters)
    return names.index("inplace") if "inplace" in names else None


def _arrange(
    parameters: Sequence[Argument],
    args: Sequence[object],
    kwargs: dict[str, object],
    is_method: bool,
) -> dict[str, object]:
    """Give each argument the name of its parameter."""
    names = [parameter.name for parameter in parameters]
    given, rest = {}, list(args)
    if is_method and names:
        given["self" if "self" in names else names[0]] = rest.pop(0)
    free = [p for p in parameters if not p.kwarg_only and p.name not in given]
    for parameter in free[: len(rest)]:
        if parameter is free[-1] and _is_list_given_by_items(parameter, rest):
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


def _is_list_given_by_items(parameter: Argument, values: list[object]) -> bool:
    """Whether the call is like `x.view(2, 3)`. One value for an `int[2]` is repeated instead."""
    if not isinstance(parameter.real_type, torch.ListType) or isinstance(values[0], list | tuple):
        return False
    return len(values) > 1 or not _length(parameter)


def _length(parameter: Argument) -> int | None:
    """The 2 of `int[2]`."""
    return parameter.N  # type: ignore[attr-defined, no-any-return]


def _value(parameter: Argument, given: dict[str, object], wraps_numbers: bool) -> object:
    if parameter.name in given:
        value = given[parameter.name]
        return _convert(value, parameter.real_type, _length(parameter), wraps_numbers)
    if not parameter.has_default_value():
        raise _Misfit
    return parameter.default_value


def _convert(value: object, type_: JitType, length: int | None, wraps_numbers: bool) -> object:
    if isinstance(type_, torch.OptionalType):
        if value is None:
            return None
        return _convert(value, type_.getElementType(), length, wraps_numbers)
    if isinstance(type_, torch.ListType):
        if length and not isinstance(value, list | tuple):
            value = [value] * length
        if not isinstance(value, list | tuple):
            raise _Misfit
        return [_convert(item, type_.getElementType(), None, wraps_numbers) for item in value]
    if isinstance(type_, torch.TensorType) and wraps_numbers and isinstance(value, _NUMBERS):
        return torch.scalar_tensor(value, dtype=_widest_dtype(value))
    accepted = _ACCEPTS.get(type_.kind(), ())
    if not isinstance(value, accepted) or (isinstance(value, bool) and bool not in accepted):
        raise _Misfit
    return value


def _widest_dtype(number: object) -> torch.dtype:
    if isinstance(number, bool):
        return torch.bool
    if isinstance(number, complex):
        return torch.complex128
    return torch.int64 if isinstance(number, _INTEGERS) else torch.float64
