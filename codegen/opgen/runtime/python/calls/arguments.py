"""What a wrapper does to its arguments, where torch.ops would take a wrong one without a word."""

import numbers

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import Proxy

from ..private.jit import is_tracing
from ..values import LISTS, tensors_in

_CHECKED_BY_TORCH = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool, type(None))
# How much a number's type can hold, and how much the schema's narrower types can.
_WHOLE, _REAL, _COMPLEX = range(3)
_WIDTHS = {"int": _WHOLE, "SymInt": _WHOLE, "float": _REAL}


def number(where: str, kind: str, value: object) -> object:
    """`value`, a number or a list of them, if the schema's type `kind` can hold all of it."""
    if isinstance(value, _CHECKED_BY_TORCH):
        return value
    if isinstance(value, LISTS):
        return [number(where, kind, item) for item in value]
    if isinstance(value, Tensor):
        _check_is_constant(where, value)
    if _width(value) > _WIDTHS.get(kind, _COMPLEX):
        wanted = "an int" if _WIDTHS[kind] == _WHOLE else "a float"
        raise TypeError(f"{where} must be {wanted}, not {getattr(value, 'dtype', type(value))}")
    return value


def _check_is_constant(where: str, tensor: Tensor) -> None:
    if torch.is_grad_enabled() and tensor.requires_grad:
        raise TypeError(f"{where} must be a number, not a tensor that requires grad")
    if _width(tensor) != _WHOLE and forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"{where} must be a number, not a tensor that has a tangent")
    if is_tracing():
        raise TypeError(
            f"{where} comes from a tensor or its shape, which torch.jit.trace would fix at"
            " its present value. Script this code, or convert it yourself, as with int(...)"
        )


def _width(value: object) -> int:
    """Whatever is no number counts as whole, and is left for torch to refuse."""
    if isinstance(value, Tensor):
        return _COMPLEX if value.is_complex() else _REAL if value.is_floating_point() else _WHOLE
    if hasattr(type(value), "__array_interface__"):  # NumPy's
        return {"c": _COMPLEX, "f": _REAL}.get(value.dtype.kind, _WHOLE)  # type: ignore[attr-defined]
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Number):
        return _WHOLE
    return _COMPLEX if isinstance(value, complex) else _REAL


def device_or_default(device: object, *tensors: object) -> object:
    """As for torch.arange, a call with no tensor and no device is on the default device."""
    if device is not None or any(map(tensors_in, tensors)):
        return device
    default = torch.empty(0).device  # `get_default_device` would break a compiled graph
    return None if default.type == "cpu" else default


def repeated(value: object, count: int) -> object:
    """One number may stand for all of an `int[2]`."""
    if isinstance(value, Proxy):  # only a call of the graph shows whether it is a list
        return value.tracer.create_proxy("call_function", repeated, (value, count), {})
    if isinstance(value, range) or (getattr(value, "ndim", 0) == 1 and len(value) > 1):  # type: ignore[arg-type]
        return list(value)  # type: ignore[call-overload]
    return value if value is None or isinstance(value, LISTS) else [value] * count
