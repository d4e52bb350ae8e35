"""The parts of an expression that may fail. numbers.cpp has the same arithmetic."""

import sys
from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor

from ..errors import failure, wrong_arithmetic
from ..op import Op
from ..sizes import is_known

T = TypeVar("T")


def bound(op: Op, name: str, value: T | None) -> T:
    if value is None:
        raise failure(op, f"{name} has no value, since no tensor that binds it was given")
    return value


def present(op: Op, name: str, value: T | None) -> T:
    if value is None:
        raise failure(op, f"an expression needs {name}, which is None")
    return value


def item(op: Op, items: Sequence[T | None] | Tensor, index: int) -> T | Tensor:
    if isinstance(items, Tensor):
        return items[index]
    if not -len(items) <= index < len(items):
        raise failure(op, f"an expression takes item {index} of a list of {len(items)}")
    if (found := items[index]) is None:
        raise failure(op, "an expression needs an item that is None")
    return found


def divisor(op: Op, number: float) -> float:
    if is_known(number == 0):
        raise wrong_arithmetic(op, ZeroDivisionError())
    return number


def raised(base: complex, exponent: complex) -> complex:
    """`base ** exponent`. Python would spend hours on an integer that no float could hold."""
    if isinstance(exponent, int) and exponent > sys.float_info.max_exp and abs(base) > 1:
        float(abs(base)) ** exponent  # raises if it overflows
    return base**exponent


def power(op: Op, base: float, exponent: float, is_integer: bool = False) -> complex:
    if is_integer and exponent < 0:
        raise failure(op, "an integer expression has a negative exponent")
    try:
        result = raised(base, int(exponent) if is_integer else exponent)
    except (OverflowError, ZeroDivisionError) as error:
        raise wrong_arithmetic(op, error) from None
    if is_integer and isinstance(result, int) and not -(2**63) <= result < 2**63:
        raise wrong_arithmetic(op, OverflowError())
    if isinstance(result, complex):
        raise failure(op, "an expression takes a root of a negative number")
    return result


def wrap_axis(op: Op, axis: int, rank: int) -> int:
    """The axis, counted from the front. As in torch, a tensor with no dims has one."""
    count = max(rank, 1)
    if not -count <= axis < count:
        raise IndexError(
            f"{op.name}: Dimension out of range (expected to be in range of"
            f" [{-count}, {count - 1}], but got {axis})"
        )
    return int(axis) % count


def wrap_axes(op: Op, axes: Sequence[int], rank: int) -> list[int]:
    wrapped = [wrap_axis(op, axis, rank) for axis in axes]
    for axis in wrapped:
        if wrapped.count(axis) > 1:
            raise failure(op, f"dim {axis} appears multiple times in the list of dims")
    return wrapped
