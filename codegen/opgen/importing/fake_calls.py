"""Calls an op's fake kernel, on concrete or symbolic sizes. No device kernel ever runs."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental import symbolic_shapes

from opgen.importing.private import ConstantSource, FakeTensorMode, own_fake_kernel
from opgen.model.schema import Schema
from opgen.runtime.python.private.dispatch import Overload
from opgen.runtime.python.private.schemas import schema_of


@dataclass(frozen=True)
class Spec:
    """A tensor. A result's dim is None if it depends on the data."""

    dtype: str
    shape: tuple[Any, ...]
    is_contiguous: bool = True

    def __str__(self) -> str:
        sizes = ", ".join("dynamic()" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes or '()'}]"


@dataclass(frozen=True)
class Refusal:
    message: str
    place: str  # the same for two calls that fail the same check


Point = dict[str, Any]  # a call's arguments: a Spec for a tensor, and a tuple for a list
Results = tuple[Spec | None, ...]
Slot = tuple[str, int | None]  # a tensor's dim, an item of a list, or an integer argument


def slots(point: Point) -> dict[Slot, Any]:
    found: dict[Slot, Any] = {}
    for name, value in point.items():
        items = value.shape if isinstance(value, Spec) else value
        if isinstance(items, tuple):
            found |= {(name, i): item for i, item in enumerate(items) if type(item) is int}
        elif type(value) is int:
            found[name, None] = value
    return found


def with_slots(point: Point, changes: dict[Slot, Any]) -> Point:
    changed = dict(point)
    for (name, index), size in changes.items():
        value = changed[name]
        if index is None:
            changed[name] = size
        elif isinstance(value, Spec):
            changed[name] = Spec(
                value.dtype, (*value.shape[:index], size, *value.shape[index + 1 :])
            )
        else:
            changed[name] = (*value[:index], size, *value[index + 1 :])
    return changed


def tensors(point: Point) -> dict[str, Spec]:
    return {name: value for name, value in point.items() if isinstance(value, Spec)}


def describe(point: Point) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items())


class Symbols:
    """One symbolic run's sizes."""

    def __init__(self) -> None:
        self.env = symbolic_shapes.ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self.mode = FakeTensorMode(shape_env=self.env, allow_fallback_kernels=False)
        self.names: dict[sympy.Symbol, Any] = {}  # each is a Slot, or the name of a dim

    def new(self, name: Slot | str, hint: int) -> int | torch.SymInt:
        if hint < 1:
            return hint
        source = ConstantSource(f"size{len(self.names)}")
        symbol = self.env.create_symbol(hint, source, symbolic_shapes.DimDynamic.DYNAMIC)
        self.names[symbol] = name
        return self.env.create_symintnode(symbol, hint=hint, source=source)


class FakeKernel:
    def __init__(self, op: Overload, schema: Schema, device: str) -> None:
        self.op = op
        self.schema = schema
        self.device = device
        self.concrete = Symbols()
        self.seen: dict[str, Results | Refusal] = {}

    def __call__(self, point: Point) -> Results | Refusal:
        key = repr(point)
        if key not in self.seen:
            self.seen[key] = self._run(self.op, point, self.concrete)
        return self.seen[key]

    def accepts(self, point: Point) -> bool:
        return not isinstance(self(point), Refusal)

    def symbolically(self, point: Point, symbols: Symbols) -> Results | Refusal:
        # The dispatcher would make each `int` argument concrete, so a Python fake is called itself.
        with own_fake_kernel(self.op, symbols.mode) as function:
            return self._run(function, point, symbols)

    def _run(
        self, function: Callable[..., object], point: Point, symbols: Symbols
    ) -> Results | Refusal:
        try:
            with symbols.mode, torch.no_grad():
                args, kwargs = [], {}
                for ours, its in zip(
                    self.schema.arguments, schema_of(self.op).arguments, strict=True
                ):
                    value = self._argument(point[ours.name], ours.base)
                    if ours.is_keyword_only:
                        kwargs[its.name] = value
                    else:
                        args.append(value)
                returned = function(*args, **kwargs)
                return tuple(self._results(returned))
        except Exception as error:
            message = str(error).strip().partition("\n")[0] or type(error).__name__
            lines = [line for _, line in traceback.walk_tb(error.__traceback__)]
            return Refusal(message, f"{lines} {re.sub(r'[^A-Za-z]+', ' ', message)}")

    def _argument(self, value: object, base: str) -> object:
        if isinstance(value, Spec):
            return torch.empty(value.shape, dtype=getattr(torch, value.dtype), device=self.device)
        if isinstance(value, str) and base in ("ScalarType", "Layout", "MemoryFormat"):
            return getattr(torch, value)
        if base == "Device" and value is not None:
            return torch.device(self.device)
        return list(value) if isinstance(value, tuple) else value

    def _results(self, returned: Any) -> Iterator[Spec | None]:
        values = [returned] if len(self.schema.returns) == 1 else returned or ()
        for result, value in zip(self.schema.returns, values, strict=True):
            if result.alias:
                continue
            if value is None:
                yield None
                continue
            shape = tuple(
                None if symbolic_shapes.free_unbacked_symbols(size) else size
                for size in value.shape
            )
            is_contiguous = True
            with contextlib.suppress(symbolic_shapes.GuardOnDataDependentSymNode):
                is_contiguous = bool(value.is_contiguous())
            yield Spec(str(value.dtype).removeprefix("torch."), shape, is_contiguous)
