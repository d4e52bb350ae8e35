"""Finds the dtype and sizes of each result, in terms of the inputs'."""

from __future__ import annotations

import ast
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import sympy
import torch

from opgen.importing.fake_calls import FakeKernel, Point, Refusal, Spec, Symbols
from opgen.importing.input_rules import BATCH, MARKER, Dim, Inputs

DYNAMIC = "dynamic()"
_OPERATORS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "Mul": "*"}


@dataclass(frozen=True)
class Result:
    dtype: str
    axes: tuple[str, ...]

    def at(self, point: Point, values: dict[str, Any]) -> Spec | None:
        shape = _evaluate(f"({''.join(f'{axis},' for axis in self.axes)})", point, values)
        dtype = _evaluate(self.dtype, point, values)
        return None if shape is None else Spec(dtype, shape)


def _evaluate(text: str, point: Point, values: dict[str, Any]) -> Any:
    """Evaluate a drafted rule. This module builds `text` from numbers and the schema's names."""
    names = {"min": min, "max": max, "dynamic": lambda: None, "__builtins__": {}}
    names |= point | values | {"__batch": values.get(BATCH)}
    try:
        return eval(text.replace(BATCH, "*__batch"), names)
    except NameError:
        return text if isinstance(getattr(torch, text, None), torch.dtype) else None
    except (ArithmeticError, LookupError, TypeError, SyntaxError):
        return None


def draw(inputs: Inputs, generator: random.Random) -> dict[str, Any]:
    """Other values for some of the names. Multiples keep a size divisible by what it was."""
    changes = {}
    for name, size in inputs.sizes.items():
        if generator.random() >= 0.6:
            continue
        if name in inputs.integers:
            changes[name] = generator.randint(1, 5)
        else:
            larger = [size + generator.randrange(1, 40), size * generator.randint(2, 5)]
            changes[name] = generator.choice(larger)
    return changes


def find_results(fake: FakeKernel, inputs: Inputs) -> list[Result] | None:
    markers = {MARKER + 4 * index: group for index, group in enumerate(inputs.groups)}
    marked = fake(inputs.point({group: (size,) for size, group in markers.items()}))
    if isinstance(marked, Refusal):
        return None
    generator = random.Random(0)
    changes = [{}, *(draw(inputs, generator) for _ in range(40))]
    changes += [{name: dtype} for name, found in inputs.dtypes.items() for dtype in found[:6]]
    points = [inputs.point(change) for change in changes]
    for argument in fake.schema.arguments:
        if argument.base == "ScalarType" and not argument.is_list:
            others = ["float16", "int8", *([None] if argument.is_optional else [])]
            points += [points[0] | {argument.name: other} for other in others]
    calls = [
        (point, inputs.bind(point) or {}, outcome)
        for point in points
        if not isinstance(outcome := fake(point), Refusal)
    ]
    traced = _trace(fake, inputs)

    def first_fit(candidates: Iterator[str], seen: Sequence[object]) -> str:
        """The first candidate that fits every call.

        If none does, the check will reject the first.
        """
        listed = list(candidates)
        for text in listed:
            pairs = zip(calls, seen, strict=True)
            if all(_evaluate(text, point, values) == one for (point, values, _), one in pairs):
                return text
        return listed[0]

    results = []
    for index, spec in enumerate(marked):
        given = [outcome[index] for _, _, outcome in calls]
        seen = [one for one in given if one is not None]
        if spec is None or len(seen) < len(calls):
            return None
        axes: list[str] = []
        places = iter(range(len(spec.shape)))
        for size in spec.shape:
            if size in markers:
                axes.append(BATCH if markers[size] == BATCH else f"*{markers[size]}")
                continue
            place = next(places)
            sizes = [one.shape[place] if place < len(one.shape) else -1 for one in seen]
            axes.append(first_fit(_sizes(inputs, traced.get((index, place)), sizes[0]), sizes))
        dtype = first_fit(_dtypes(fake, inputs, seen[0].dtype), [one.dtype for one in seen])
        results.append(Result(dtype, _with_whole_lists(axes, inputs.start)))
    return results


def _trace(fake: FakeKernel, inputs: Inputs) -> dict[tuple[int, int], str]:
    """The kernel's own expressions, by result and dim."""
    symbols = Symbols()
    point = inputs.point({name: symbols.new(name, size) for name, size in inputs.sizes.items()})
    outcome = fake.symbolically(point, symbols)
    names = {symbol: sympy.Symbol(name, integer=True) for symbol, name in symbols.names.items()}
    if isinstance(outcome, Refusal):
        return {}
    found = {}
    for index, spec in enumerate(outcome):
        for place, size in enumerate(spec.shape if spec else ()):
            if isinstance(size, torch.SymInt):
                try:
                    text = _print(size.node.expr.xreplace(names))
                    found[index, place] = ast.unparse(ast.parse(text))  # drops spare parentheses
                except (ValueError, SyntaxError):
                    pass
    return found


def _print(expr: sympy.Expr) -> str:
    kind = type(expr).__name__
    if expr.is_Integer or expr.is_Symbol:
        return str(expr)
    if kind == "Add":
        terms = sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        rest = (
            f" - ({_print(-term)})" if term.could_extract_minus_sign() else f" + ({_print(term)})"
            for term in terms[1:]
        )
        return f"({_print(terms[0])}){''.join(rest)}"
    if kind in _OPERATORS:
        return f" {_OPERATORS[kind]} ".join(f"({_print(part)})" for part in expr.args)
    if kind in ("Min", "Max"):
        return f"{kind.lower()}({', '.join(map(_print, expr.args))})"
    raise ValueError(f"a rule can't hold {kind}")


def _sizes(inputs: Inputs, traced: str | None, size: int | None) -> Iterator[str]:
    if size is None:
        yield DYNAMIC
        return
    if traced:
        yield traced
    # A kernel that reads concrete sizes gives no expression, so simple ones are tried.
    yield from (name for name, value in inputs.sizes.items() if value == size)
    yield str(size)
    for name, value in inputs.sizes.items():
        for scale in range(1, 9):
            yield str(Dim(name, scale, size - scale * value))
            yield f"{name} // {scale + 1}"
    for first, second in permutations(inputs.sizes, 2):
        yield from (f"{first} {operator} {second}" for operator in ("*", "+", "-", "//"))


def _dtypes(fake: FakeKernel, inputs: Inputs, dtype: str) -> Iterator[str]:
    plain = [dtype, *inputs.dtypes]
    yield from plain
    for argument in fake.schema.arguments:
        if argument.base == "ScalarType" and not argument.is_list:
            yield argument.name
            for other in inputs.dtypes:
                yield f"({other} if {argument.name} is None else {argument.name})"


def _with_whole_lists(axes: list[str], start: Point) -> tuple[str, ...]:
    for name, value in start.items():
        items = [f"{name}[{i}]" for i in range(len(value))] if isinstance(value, tuple) else []
        for index in range(len(axes)):
            if items and axes[index : index + len(items)] == items:
                axes[index : index + len(items)] = [f"*{name}"]
    return tuple(axes)
