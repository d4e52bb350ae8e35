"""Describes a call that is about to be made, and copies the memory that it uses."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opgen.recording.call import (
    Block,
    Call,
    GeneratorState,
    View,
    end_of,
    leaves_in,
    map_leaves,
    views_in,
)
from opgen.recording.private.state import is_plain
from opgen.runtime.python.private.memory import storage_of
from opgen.runtime.python.private.modes import state_of

_ALIGNMENT = 64  # bytes, within which a tensor keeps its place
_AS_THEY_ARE = (bool, torch.dtype, torch.device, torch.layout, torch.memory_format, type(None))
_NUMBERS: dict[type, Any] = {numbers.Integral: int, numbers.Real: float, numbers.Complex: complex}


class Unstorable(Exception):
    """Says what a call has, or does, that a recording can't hold."""


class _Span(NamedTuple):
    storage: torch.UntypedStorage
    key: int
    start: int
    end: int

    def holds(self, other: _Span) -> bool:
        return self.key == other.key and self.start <= other.start and other.end <= self.end

    def memory(self) -> Tensor:
        tensor = torch.empty(0, dtype=torch.uint8, device=self.storage.device)
        return tensor.set_(self.storage, self.start, (self.end - self.start,), (1,))


def _span_of(tensor: Tensor) -> _Span:
    if not is_plain(tensor):
        kind = type(tensor).__name__ if type(tensor) is not Tensor else "tensor"
        raise Unstorable(f"a {kind} that is not plain strided memory")
    size, offset = tensor.itemsize, int(tensor.storage_offset())
    end = end_of(tensor.shape, tensor.stride(), offset) * size
    start = offset * size // _ALIGNMENT * _ALIGNMENT if end else 0
    storage = tensor.untyped_storage()
    if end > storage.nbytes():
        raise Unstorable("a tensor whose memory has been freed")
    return _Span(storage, storage_of(tensor) if end else 0, start, end)


class Capture:
    def __init__(
        self, function: str, arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> None:
        self._spans: list[_Span] = []
        self._given = [*arguments, *keywords.values()]
        described = self.describe(self._given)
        by_name = dict(zip(keywords, described[len(arguments) :], strict=True))
        autocast = _autocast_dtypes({span.storage.device.type for span in self._spans})
        self.call = Call(
            function,
            described[: len(arguments)],
            by_name,
            self.blocks,
            autocast,
            torch.is_grad_enabled(),
        )
        self.memory: list[Tensor] = []  # the copies so far, by block

    @property
    def blocks(self) -> list[Block]:
        return [Block(str(span.storage.device), span.end - span.start) for span in self._spans]

    def describe(self, value: object) -> Any:
        """The tensors that lie in no known block get new ones."""
        spans = {id(leaf): _span_of(leaf) for leaf in leaves_in(value) if isinstance(leaf, Tensor)}
        blocks: dict[tuple[int, torch.device], list[int]] = {}  # the known ones, by storage
        for index, known in enumerate(self._spans):
            blocks.setdefault((known.key, known.storage.device), []).append(index)

        def block_of(span: _Span) -> int | None:
            same = blocks.get((span.key, span.storage.device), ())
            return next((index for index in same if self._spans[index].holds(span)), None)

        new: dict[tuple[int, torch.device], _Span] = {}
        for span in (one for one in spans.values() if block_of(one) is None):
            known = new.get(key := (span.key, span.storage.device), span)
            start, end = min(known.start, span.start), max(known.end, span.end)
            new[key] = span._replace(start=start, end=end)
        for key, span in new.items():
            blocks.setdefault(key, []).append(len(self._spans))
            self._spans.append(span)

        def described(leaf: object) -> object:
            if not isinstance(leaf, Tensor):
                return _constant(leaf)
            block = block_of(spans[id(leaf)])
            assert block is not None
            offset = int(leaf.storage_offset()) - self._spans[block].start // leaf.itemsize
            offset = offset if leaf.numel() else 0
            return View(
                leaf.dtype,
                (*leaf.shape,),
                leaf.stride(),
                block,
                offset,
                leaf.requires_grad,
                leaf.is_leaf,
            )

        return map_leaves(described, value)

    def copy_memory(self) -> None:
        """Of the blocks that have no copy yet."""
        self.memory += [span.memory().clone() for span in self._spans[len(self.memory) :]]

    def with_result(self, result: object) -> Call:
        def placed(described: object) -> list[View]:
            return [view.place for view in views_in(described)]

        if placed(self.describe(self._given)) != placed(self.call.given):
            raise Unstorable("an argument that the call resizes")
        result = self.describe(result)
        return replace(self.call, has_result=True, result=result, blocks=self.blocks)

    def with_writes(self, call: Call) -> Call:
        """Copy the results, and the arguments that have changed since their memory was copied."""
        before, written = list(self.memory), {}
        for index, old in enumerate(before):
            if not _have_same_bytes(old, self._spans[index].memory()):
                written[index] = len(self._spans)
                self._spans.append(self._spans[index])
        self.copy_memory()
        return replace(call, written=written, blocks=self.blocks)

    def release(self) -> None:
        """Let go of the program's own tensors. `call` and `memory` stay."""
        self._spans, self._given = [], []


def _autocast_dtypes(devices: set[str]) -> dict[str, torch.dtype]:
    able = filter(torch.amp.is_autocast_available, sorted(devices))
    return {one: torch.get_autocast_dtype(one) for one in able if torch.is_autocast_enabled(one)}


def _have_same_bytes(a: Tensor, b: Tensor) -> bool:
    whole = len(a) // 8 * 8  # which are compared much faster as words
    words = (memory[:whole].view(torch.int64) for memory in (a, b))
    return torch.equal(*words) and torch.equal(a[whole:], b[whole:])


def _constant(value: Any) -> object:
    if isinstance(value, _AS_THEY_ARE) or type(value) in (int, float, str):
        return value
    if isinstance(value, torch.Generator):
        return GeneratorState(str(value.device), state_of(value))
    for kind, plain in _NUMBERS.items():
        if isinstance(value, kind):
            return plain(value)
    raise Unstorable(f"a value of type {type(value).__name__}")


def default_generator(device: str) -> torch.Generator | None:
    found = torch.device(device)
    if found.type == "cpu":
        return torch.default_generator
    generators = getattr(getattr(torch, found.type, None), "default_generators", ())
    return generators[found.index or 0] if generators else None


def random_states(blocks: Iterable[Block]) -> dict[str, bytes]:
    """The state of torch's generator for the CPU, and for each device of these blocks."""
    generators = {one: default_generator(one) for one in {"cpu", *(b.device for b in blocks)}}
    return {device: state_of(one) for device, one in generators.items() if one}
