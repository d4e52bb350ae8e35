"""Conditions on sizes. Under tracing, a size or a condition that is typed as plain is symbolic."""

from collections.abc import Sequence
from types import ModuleType

from .private.compiler import example_of


def _symbolic_shapes() -> ModuleType:
    # Imported late, since it brings in sympy, which only tracing needs.
    from torch.fx.experimental import symbolic_shapes

    return symbolic_shapes


def holds(condition: bool) -> bool:
    """Unlike a branch, this also takes a data-dependent size: it becomes a check at run time."""
    if type(condition) is bool:
        return condition
    return bool(_symbolic_shapes().expect_true(condition))


def may_hold(condition: bool) -> bool:
    if type(condition) is bool:
        return condition
    return bool(_symbolic_shapes().guard_or_true(condition))


def is_known(condition: bool) -> bool:
    if type(condition) is bool:
        return condition
    return bool(_symbolic_shapes().guard_or_false(condition))


def equal(a: Sequence[int], b: Sequence[int]) -> bool:
    """One condition for all dims, which branches on none of them."""
    same = len(a) == len(b)
    for x, y in zip(a, b):  # noqa: B905, as `strict=` would double the time
        same = (x == y) & same
    return same


def is_same(a: Sequence[int], b: Sequence[int]) -> bool:
    try:
        hash((a, b))
    except TypeError:  # a list, or a symbolic size
        return is_known(equal(a, b))
    return a == b


def stretches(size: int, other: int) -> bool:
    """Whether a size is 1. ONNX export leaves that open, so `other` must then need it to be."""
    if is_known(size == 1):
        return True
    return example_of(size) == 1 and example_of(other) != 1 and holds(size == 1)
