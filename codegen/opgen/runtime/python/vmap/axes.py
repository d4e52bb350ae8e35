"""How the arguments under `axes` follow their tensors when vmap makes one call of a batch."""

from typing import cast

from ..op import Op, Values
from ..values import LISTS


def axes_in(value: object) -> list[int]:
    """An argument of `axes` is one, a list of them, or None."""
    if isinstance(value, LISTS):
        return list(value)
    return [] if value is None else [cast(int, value)]


def follow_axes(op: Op, values: Values, name: str, rank: int, place: int, is_merged: bool) -> bool:
    """Move the axes of a tensor that has just got the batch at `place`, and now has `rank` dims.

    The result is False if no axis can say the same as before.
    """
    rank = rank if is_merged else rank - 1
    for argument in (argument for argument, of in op.axes.items() if of == name):
        axes = axes_in(values[argument])
        # With no axis, an op usually works along all of them.
        if not axes or not all(-rank <= axis < rank for axis in axes):
            return False
        axes = [axis % rank for axis in axes]
        if is_merged and place in axes:
            return False
        if not is_merged:
            axes = [axis + 1 if axis >= place else axis for axis in axes]
        values[argument] = axes if isinstance(values[argument], LISTS) else axes[0]
    return True
