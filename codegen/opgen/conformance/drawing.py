"""Draws arguments that satisfy an op's rules and conditions.

The op's own generated rules do the work: they run on a call that makes each tensor where it would
have checked it. When a condition fails, one thing that it mentions is drawn again.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import torch

from opgen.conformance.outcome import Skip
from opgen.conformance.subject import Subject, Values
from opgen.model import expr as e
from opgen.model.schema import BaseType, OptionalType, Type, Value

ATTEMPTS = 4000
MOST_ELEMENTS = 1 << 20
BATCH = "..."
_SIZES = (2, 3, 4, 5)


class _Unmet(Exception):
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class Drawer:
    """Plain samples keep their defaults and optional tensors; others vary both, and broadcast."""

    def __init__(
        self, subject: Subject, dtypes: dict[str, torch.dtype], seed: int, is_plain: bool
    ) -> None:
        self.subject = subject
        self.op = subject.op
        self.dtypes = dtypes  # by variable; "" is for all others
        self.random = random.Random(seed)
        self.is_plain = is_plain
        self.choices: dict[str, Any] = {}
        self.redrawn: set[str] = set()
        nodes = self.op.rules.expressions
        self.constants = [node.value for node in nodes if isinstance(node, e.Constant)]
        self.mentioned = {node.name for node in nodes if isinstance(node, e.ValueRef)}

    def draw(self, empty_dim: str = "") -> Values | None:
        """Arguments whose tensors are on the meta device, or None if no draw fits."""
        for _ in range(ATTEMPTS):
            if empty_dim:
                is_single = self.op.rules.variables.get(empty_dim) is e.Kind.INT
                self.choices[empty_dim] = 0 if is_single else [0, 2]
            try:
                return self._attempt()
            except _Unmet as unmet:
                known = [n for n in self.choices if n.partition("#")[0] in unmet.names]
            except (RuntimeError, ZeroDivisionError):
                known = []
            if not self.choices:
                break
            # Now and then anything is drawn again, or the search could stay in a corner.
            names = known if known and self.random.random() < 0.9 else list(self.choices)
            name = self.random.choice(names)
            del self.choices[name]
            self.redrawn.add(name)
        return None

    def _attempt(self) -> Values:
        drawer, description = self, self.subject.description

        class DrawingCall(self.subject.generated._ops.Call):  # type: ignore[name-defined, misc]
            def match(self, name: str, forms: Sequence[Any]) -> None:
                self.values[name] = drawer.tensors(self, name, forms) if forms else None

            def require(self, condition: bool, text: str, mentions: Sequence[str]) -> None:
                if not condition:
                    raise _Unmet(mentions)

        values = {a.name: self.argument(a, a.type, a.name) for a in self.op.schema.arguments}
        call = DrawingCall(description, values)
        call.check()
        shapes = [plan.shape for plan in call.plans.values() if plan]
        counts = [torch.Size(n for n in shape if isinstance(n, int)).numel() for shape in shapes]
        if max(counts, default=0) > MOST_ELEMENTS or not self.subject.accepts(values):
            raise _Unmet(())
        return values

    def choose(self, name: str, first: Sequence[Any], more: Sequence[Any] = ()) -> Any:
        if name not in self.choices:
            pool = [*first, *more] if name in self.redrawn else first
            self.choices[name] = self.random.choice(pool)
        return self.choices[name]

    def integers(self) -> list[int]:
        written = [c for c in self.constants if type(c) is int and abs(c) <= 4096]
        return [1, 1, 6, 8, 12, *(n + step for n in written for step in (0, 0, 1) if n + step)]

    def size(self, name: str) -> int:
        size: int = self.choose(name, _SIZES, [n for n in self.integers() if n > 0])
        return size

    def argument(self, value: Value, type_: Type, name: str) -> Any:
        default = self.subject.description.parameters[value.name].default
        if isinstance(type_, OptionalType):
            # Nothing says what an optional number or list may be, unless a rule speaks of it.
            is_known = value.holds_tensors or value.name in self.mentioned or value.base == "float"
            wants = is_known and (self.is_plain == value.holds_tensors or default is not None)
            if self.choose(f"{name}#present", [wants or default is not None], [is_known, False]):
                return self.argument(value, type_.element, name)
            return None
        if not isinstance(type_, BaseType):
            if default is not None and self.choose(f"{name}#default", [True], [False, False]):
                return list(default)
            count = type_.size or self.choose(f"{name}#length", [2], [1, 3, 4])
            return [self.argument(value, type_.element, f"{name}#{i}") for i in range(count)]
        if type_.name == "Tensor":
            return torch.empty(0, device="meta")
        given = [] if default is None or value.is_list else [default]
        first, more = self.options(type_.name, value.name in self.mentioned, given)
        if not first:
            raise Skip(f"opgen can't draw `{value}`: give it a default, or name `samples`")
        return self.choose(name, given if self.is_plain and given else first, [*first, *more])

    def options(
        self, base: str, is_mentioned: bool, given: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        match base:
            case "int" | "SymInt":
                return [2, 3] if is_mentioned else given or [1], [0, -1, *self.integers()]
            case "float" | "Scalar" | "complex":
                numbers = [c for c in self.constants if isinstance(c, int | float)]
                return [0.375, 0.625], [n + step for n in numbers for step in (-0.5, 0.0, 0.5)]
            case "bool" | "SymBool":
                return [not given[0]] if given else [self.is_plain], [True, False]
            case "str":
                return given + [c for c in self.constants if isinstance(c, str)], []
            case "ScalarType":
                named = [getattr(torch, str(c), None) for c in self.constants]
                return given or [self.dtypes[""]], [d for d in named if isinstance(d, torch.dtype)]
        others: dict[str, list[Any]] = {
            "Device": [torch.device("meta")],
            "Layout": [torch.strided],
            "MemoryFormat": [torch.contiguous_format],
        }
        return others.get(base, []), []

    def tensors(self, call: Any, name: str, forms: Sequence[Any]) -> Any:
        chosen = self.choose(f"{name}#form", [0 if self.is_plain else -1], range(len(forms)))
        form = forms[chosen % len(forms)]
        dtype = form.dtype
        if isinstance(dtype, str):
            dtype = call.bound.setdefault(dtype, (self.dtypes.get(dtype, self.dtypes[""]), name))[0]
        shape = [
            size for i, axis in enumerate(form.axes) for size in self.dims(call, name, i, axis)
        ]
        if torch.Size(shape).numel() > MOST_ELEMENTS:
            raise _Unmet(())
        tensor = torch.empty(shape, dtype=dtype, device="meta")
        given = call.values[name]
        return [tensor] * len(given) if isinstance(given, list) else tensor

    def dims(self, call: Any, name: str, index: int, axis: Any) -> list[int]:
        if callable(axis):
            return [axis() if call.conditions_hold else 1]
        if axis is None:
            return [self.size(f"{name}#{index}")]
        if isinstance(axis, int):
            return [axis]
        if isinstance(axis, str):
            return [call.bound.setdefault(axis, (self.size(axis), name))[0]]
        if axis is not ...:
            group: list[int] = self.choose(axis.name, [[2, 3]], [[2], [], [4, 2], [2, 2, 2]])
            call.bound[axis.name] = (group, name)
            return group
        batch: list[int] = self.choose(BATCH, [[2, 3]], [[4], [8], [4, 4], []])
        call.batch_ranks[name] = len(batch)
        is_first = name == next(iter(call.batch_ranks))
        call.batch = batch
        keeps_all = self.is_plain or is_first or self.op.schema.values[name].is_mutated
        return batch if keeps_all else batch[1:]
