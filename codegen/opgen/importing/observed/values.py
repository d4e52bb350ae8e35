"""Drafts `test.values`, so that `opgen test` draws inputs like those that were recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgen.importing.entry import quoted, todo
from opgen.importing.observed.seen import ENOUGH, Column, Content, Seen, column, distinct, explains
from opgen.importing.observed.shapes import Shapes
from opgen.importing.observed.sizes import Atoms
from opgen.model.schema import Schema, Value

_MOST_LISTED = 6
_LISTED = ("int", "SymInt", "float", "bool", "str")


def value_lines(schema: Schema, calls: Sequence[Seen], shapes: Shapes) -> list[str]:
    domains, indices = {}, []
    for argument in (one for one in schema.arguments if not one.is_list):
        name = argument.name
        if not argument.is_tensor:
            domains[name] = _of_scalar(argument, calls)
        elif contents := distinct(_contents(calls, name)):
            dtypes = distinct(column(calls, name, lambda view: view.dtype))
            if any(dtype.is_floating_point for dtype in dtypes):
                # The gradient of a sum is all ones.
                domains[name] = "" if name.startswith("grad") else _of_floats(contents)
            elif all(dtype.itemsize >= 4 for dtype in dtypes):
                indices.append(name)
    dims = sorted(shapes.dims.items(), key=lambda dim: dim[0] not in shapes.leading)
    sizes, rows = dict(dims) | shapes.arguments, {}
    for name in indices:
        domains[name] = _of_offsets(_contents(calls, name), sizes)
        lengths = column(calls, name, lambda view: view.shape[-1:] and view.shape[-1])
        for dim in (dim for dim in shapes.dims if domains[name] and shapes.dims[dim] == lengths):
            rows[f"{dim} - 1"] = tuple(None if n is None else n - 1 for n in lengths)
    for name in indices:  # which most likely index the rows that some offsets mark
        domains[name] = domains[name] or _of_indices(_contents(calls, name), rows | sizes)
    named = ((one.name, domains.get(one.name)) for one in schema.arguments)
    lines = [f"    {quoted(name)}: {domain}" for name, domain in named if domain]
    unsure = [n for n in indices if len({c.high for c in distinct(_contents(calls, n))}) < ENOUGH]
    doubts = (
        todo(f"check the values of {', '.join(unsure)}, which few calls show") if unsure else []
    )
    if positive := [
        a.name for a in schema.tensor_arguments if a.name not in indices and domains.get(a.name)
    ]:
        doubts += todo(f"drop the values of {', '.join(positive)}, unless they must be positive")
    return ["test:", "  values:", *lines, *doubts] if lines else []


def _contents(calls: Sequence[Seen], name: str) -> Column:
    return tuple(seen.contents.get(name) for seen in calls)


def _of_scalar(argument: Value, calls: Sequence[Seen]) -> str:
    found = distinct(column(calls, argument.name)) if argument.base in _LISTED else []
    if not found or (argument.base == "bool" and len(found) > 1):
        return ""
    if argument.base == "str":
        return f"[{', '.join(quoted(text, in_list=True) for text in found[:_MOST_LISTED])}]"
    if not all(map(math.isfinite, found)):
        return ""
    if len(found) <= _MOST_LISTED:
        return f"[{', '.join(map(repr, sorted(found)))}]"
    if argument.base == "float":
        return f"between({min(found)!r}, {max(found)!r})"
    return f"range({min(found)}, {max(found) + 1})"


def _of_floats(contents: list[Content]) -> str:
    """Only a tensor that was always positive is likely to need that."""
    low, high = min(one.low for one in contents), max(one.high for one in contents)
    if not all(0 < one.low <= one.high < math.inf for one in contents):
        return ""
    return f"[{low:.3g}]" if f"{low:.3g}" == f"{high:.3g}" else f"between({low:.3g}, {high:.3g})"


def _of_offsets(contents: Column, sizes: Atoms) -> str:
    if not all(one.is_sorted and one.low == 0 for one in distinct(contents)):
        return ""
    highs = tuple(None if one is None else one.high for one in contents)
    ends = (text for text, values in sizes.items() if any(highs) and explains(values, highs))
    return next((f"offsets({text})" for text in ends), "")


def _of_indices(contents: Column, sizes: Atoms) -> str:
    found: list[Content] = [one for one in contents if one]
    slack = {}  # of each size that is above every value
    for text, values in sizes.items():
        gaps = [(size or 0) - one.high for one, size in zip(contents, values, strict=True) if one]
        if min(gaps) > 0:
            slack[text] = sum(gaps)
    low, negatives = min(one.low for one in found), {one.low for one in found if one.low < 0}
    has_marker = len(negatives) == 1 and all(one.has_one_negative for one in found)
    if slack and has_marker:
        return f"range({min(slack, key=slack.__getitem__)}) | {low}"
    is_index = bool(slack) and low >= 0
    limits = (
        min(slack, key=slack.__getitem__)
        if is_index
        else f"{low}, {max(c.high for c in found) + 1}"
    )
    is_sorted = all(one.is_sorted for one in found) and (len(found) >= ENOUGH or not is_index)
    return f"sorted(range({limits}))" if is_sorted else f"range({limits})"
