"""Searches for arguments that a fake kernel accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator

import sympy

from opgen.importing.fake_calls import (
    FakeKernel,
    Point,
    Refusal,
    Spec,
    Symbols,
    slots,
    tensors,
    with_slots,
)
from opgen.model.schema import Symbol, Value

MAX_RANK = 5
COMMON_DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "bool", "uint8")
_SIZE = 24
_MAX_CALLS = 600
_PLAIN: dict[str, object] = {
    "int": 1, "SymInt": 1, "float": 0.5, "Scalar": 0.5, "complex": 0.5j, "bool": False,
    "SymBool": False, "str": "", "ScalarType": "float32", "Device": "cpu", "Layout": "strided",
    "MemoryFormat": "contiguous_format", "Generator": None,
}  # fmt: skip


def find_call(fake: FakeKernel, rank: int) -> Point | None:
    """Start with tensors of this rank. A change that fails on a new check counts as progress."""
    start = {argument.name: _plain(argument, rank) for argument in fake.schema.arguments}
    waiting = [iter([start])]
    places = set()
    for _ in range(_MAX_CALLS):
        point = _next_point(waiting)
        if point is None:
            break
        outcome = fake(point)
        if not isinstance(outcome, Refusal):
            return point
        if outcome.place not in places:
            places.add(outcome.place)
            waiting.append(_changes(fake, point, outcome))
    return None


def _next_point(waiting: list[Iterator[Point]]) -> Point | None:
    """Take a call from the newest source that has one left."""
    while waiting:
        point = next(waiting[-1], None)
        if point is not None:
            return point
        waiting.pop()
    return None


def _plain(argument: Value, rank: int) -> object:
    if argument.holds_tensors:
        return Spec("float32", (_SIZE,) * rank)
    default = argument.default.value if argument.default else None
    value = _PLAIN[argument.base]
    if argument.is_list:
        length = len(default) if isinstance(default, tuple) else 0
        return (value,) * (argument.list_size or length or 2)
    if default is None or argument.base in ("int", "SymInt"):
        return value  # 1 divides every size, which a default such as 128 doesn't
    if argument.base in ("float", "Scalar") and isinstance(default, int):
        return float(default)
    return default.name if isinstance(default, Symbol) else default


def _changes(fake: FakeKernel, point: Point, refusal: Refusal) -> Iterator[Point]:
    yield from _solved(fake, point)
    specs = tensors(point)
    for rank in range(MAX_RANK + 1):
        for name, spec in specs.items():
            yield point | {name: Spec(spec.dtype, (_SIZE,) * rank)}
    for dtype in (*COMMON_DTYPES, "int8", "float8_e4m3fn", "complex64"):
        for name, spec in specs.items():
            yield point | {name: Spec(dtype, spec.shape)}
        yield point | {n: Spec(dtype, s.shape) for n, s in specs.items() if s.dtype == "float32"}
    # A C++ kernel that reads concrete sizes leaves no guard to solve.
    named = [int(number) for number in re.findall(r"\b[1-9]\d{0,3}\b", refusal.message)]
    for size in dict.fromkeys([*named[:4], 2, 3, 4, 128]):
        for slot in reversed(slots(point)):
            yield with_slots(point, {slot: size})
        yield with_slots(point, {slot: size for slot in slots(point) if slot[0] in specs})
    for argument in fake.schema.arguments:
        value = point[argument.name]
        others: list[object] = [None] if argument.is_optional else []
        if type(value) is int and argument.default:
            others.append(argument.default.value)
        elif isinstance(value, tuple) and not argument.required_length:
            others += [value[:1], value[:1] * 3]
        elif argument.base == "str":
            others += re.findall(r"\w+", refusal.message)[:20]  # it may list the choices
        yield from (point | {argument.name: other} for other in others)


def _solved(fake: FakeKernel, point: Point) -> Iterator[Point]:
    """Sizes that turn the last comparison that the kernel made into an equality."""
    symbols, sizes = Symbols(), slots(point)
    symbolic = {slot: symbols.new(slot, size) for slot, size in sizes.items()}
    fake.symbolically(with_slots(point, symbolic), symbols)
    unequal = [found for guard in symbols.env.guards for found in guard.expr.atoms(sympy.Ne)]
    for comparison in unequal[-1:]:
        known = {symbol: sizes[slot] for symbol, slot in symbols.names.items()}
        for symbol in [symbol for symbol in known if symbol in comparison.free_symbols]:
            others = {other: size for other, size in known.items() if other != symbol}
            difference = (comparison.lhs - comparison.rhs).subs(others)
            if difference.is_polynomial(symbol):
                for root in sympy.solve(difference, symbol):
                    if root.is_Integer and root > 0:
                        yield with_slots(point, {symbols.names[symbol]: int(root)})
