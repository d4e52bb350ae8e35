"""The values that an argument other than a tensor is drawn from."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from opgen.model import expr as e
from opgen.model import rules as r
from opgen.model.project import Op
from opgen.model.schema import Value

_AXIS = re.compile(r"((\w+_)?ax[ie]s|(start_|end_)?dims?)\d*")
# Between 0 and 1, since a float is so often a probability. None is exact in float32.
_FLOATS = (0.3, 0.7, 0.15, 0.85, 0.45, 0.6)
_INTEGERS = (2, 3, 1, 5)
# For samples of their own, which an op may refuse.
UNUSUAL: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("int", "SymInt"), (0, -1, -2)),
    **dict.fromkeys(("float", "Scalar"), (0.0, -0.6, 2.7)),
}
_FIXED: dict[str, list[Any]] = {
    "Device": [torch.device("meta")],
    "Layout": [torch.strided],
    "MemoryFormat": [torch.contiguous_format],
    "Generator": ["a generator"],
}


def cap_on(op: Op, size: str) -> float:
    """What `test.most` allows a dim, or each dim of a group."""
    return op.testing.most.get(size.partition("#")[0], math.inf)


def is_size(op: Op, name: str) -> bool:
    """Whether a rule has this argument as a dim."""
    entries = (*op.rules.inputs.values(), *op.rules.results.values())
    axes = (axis for entry in entries for form in r.forms(entry.rule) for axis in form.axes)
    return any(isinstance(axis, e.ValueRef) and axis.name == name for axis in axes)


def is_axis(op: Op, argument: Value) -> bool:
    if argument.name in op.rules.axes:
        return True
    is_named_so = argument.base in ("int", "SymInt") and _AXIS.fullmatch(argument.name)
    return bool(is_named_so) and not is_size(op, argument.name)


def constants_near(op: Op, name: str) -> list[Any]:
    """The constants in the comparisons that mention `name`."""
    return [
        node.value
        for nodes in op.rules.comparisons
        if any(isinstance(n, e.ValueRef | e.Variable) and n.name == name for n in nodes)
        for node in nodes
        if isinstance(node, e.Constant)
    ]


def integers_near(op: Op, name: str) -> list[int]:
    written = [c for c in constants_near(op, name) if type(c) is int and abs(c) <= 1 << 16]
    return [number + step for number in written for step in (0, 1, -1)]


def options_for(op: Op, argument: Value, defaults: list[Any], dtype: torch.dtype) -> list[Any]:
    """The values to try, starting with a plain call's. `dtype` is the floating tensors'."""
    constants = constants_near(op, argument.name)
    numbers = [c for c in constants if type(c) in (int, float)]
    near = [float(n + step) for n in numbers for step in (0, 0.5, -0.5)]
    others: list[Any]
    match argument.base:
        case "int" | "SymInt":
            # 0 and less only where something speaks of them.
            lowest = min([1, *numbers, *defaults])
            others = [*_INTEGERS, *(n for n in integers_near(op, argument.name) if n >= lowest)]
        case "float":
            others = [*_FLOATS, *near]
        case "Scalar":
            others = [*_FLOATS[:4], 2, 3, *near]
        case "complex":
            others = [complex(a, b) for a, b in zip(_FLOATS, reversed(_FLOATS), strict=True)]
        case "bool" | "SymBool":
            others = [True, False]
        case "str":
            others = [c for c in constants if isinstance(c, str)]
        case "ScalarType":
            named = (getattr(torch, str(c), None) for c in constants)
            another = torch.float64 if dtype is torch.float32 else torch.float32
            others = [dtype, another, *(d for d in named if isinstance(d, torch.dtype))]
        case _:
            others = _FIXED.get(argument.base, [])
    return list(dict.fromkeys([*defaults, *others]))
