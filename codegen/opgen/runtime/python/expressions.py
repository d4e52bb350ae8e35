"""What only some ops' generated code is written with. numbers.cpp has the same arithmetic."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import Proxy

from .call import Call
from .memo import tensor_key
from .values import LISTS, holds, show

prod = math.prod


@dataclass(frozen=True)
class Affine:
    """`scale * name + offset`, as a dim of an input that binds the name."""

    name: str
    scale: int
    offset: int

    def fit(self, call: Call, source: str, size: Any, agrees: Callable[[Any], bool]) -> str:
        """What is wrong, or nothing."""
        if self.name in call.bound:
            value, source = call.bound[self.name]
            fits = agrees(size == self.scale * value + self.offset)
            return "" if fits else f"{self.name} is {value} in {source}"
        rest = size - self.offset
        if not (agrees(rest >= 0) and agrees(rest % self.scale == 0)):
            return f"no {self.name} of 0 or more gives a dim of {size}"
        call.bound[self.name] = rest // self.scale, source
        return ""


def item(call: Call, items: Sequence[Any] | Tensor, index: int) -> Any:
    if isinstance(items, Tensor):
        return items[index]
    if not -len(items) <= index < len(items):
        call.fail(f"an expression takes item {index} of a list of {len(items)}")
    if items[index] is None:
        call.fail("an expression needs an item that is None")
    return items[index]


def raised(base: Any, exponent: Any) -> Any:
    """`base ** exponent`. Python would spend hours on an integer that no float could hold."""
    if isinstance(exponent, int) and exponent > sys.float_info.max_exp and abs(base) > 1:
        float(base) ** exponent  # raises if it overflows
    return base**exponent


def power(call: Call, base: Any, exponent: Any, is_integer: bool = False) -> Any:
    if is_integer and exponent < 0:
        call.fail("an integer expression has a negative exponent")
    result = raised(base, int(exponent) if is_integer else exponent)
    if is_integer and isinstance(result, int) and not -(2**63) <= result < 2**63:
        raise OverflowError
    if isinstance(result, complex):
        call.fail("an expression takes a root of a negative number")
    return result


def wrap_axis(call: Call, axis: Any, rank: int) -> Any:
    """One or a list, counted from the front. As in torch, a tensor with no dims has one axis."""
    if isinstance(axis, LISTS):
        axes = [wrap_axis(call, one, rank) for one in axis]
        for one in axes:
            if axes.count(one) > 1:
                call.fail(f"dim {one} appears multiple times in the list of dims")
        return axes
    count = max(rank, 1)
    if not -count <= axis < count:
        raise IndexError(
            f"{call.op.name}: Dimension out of range (expected to be in range of"
            f" [{-count}, {count - 1}], but got {axis})"
        )
    return int(axis) % count


def require(call: Call, condition: Any, text: str, mentions: Sequence[str], why: str = "") -> None:
    if holds(condition):
        return
    if hasattr(call, "on_unmet"):  # `opgen test` then draws other sizes
        call.on_unmet(text, mentions)
    shown = []
    for name in mentions:
        if name in call.values or name in call.bound:
            value = call.values[name] if name in call.values else call[name]
            shown.append(f"{name} = {show(value)}")
            if isinstance(value, Tensor) and not value.is_contiguous():
                shown[-1] += f" with strides {show(value.stride())}"
    call.fail(f"requires {text}" + (f", but {', '.join(shown)}" if shown else "") + why)


def strided_key(value: Any) -> Any:
    """In place of `tensor_key`, where a rule reads the strides."""
    if isinstance(value, LISTS):
        return tuple(map(strided_key, value))
    return tensor_key(value), isinstance(value, Tensor) and value.stride()


def repeated(value: Any, count: int) -> Any:
    """One number may stand for all of an `int[2]`."""
    if isinstance(value, Proxy):  # only a call of the graph shows whether it is a list
        return value.tracer.create_proxy("call_function", repeated, (value, count), {})
    if isinstance(value, range) or (getattr(value, "ndim", 0) == 1 and len(value) > 1):
        return list(value)
    return value if value is None or isinstance(value, LISTS) else [value] * count
