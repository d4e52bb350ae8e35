"""One call, described so that it can be made again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Block(NamedTuple):
    """A stretch of memory. Tensors that shared a storage lie in the same one."""

    device: str
    size: int  # in bytes


@dataclass(frozen=True)
class View:
    """A tensor, without its values."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    block: int
    offset: int  # in elements
    requires_grad: bool
    is_leaf: bool

    def of(self, memory: Tensor) -> Tensor:
        """The tensor that lies in these bytes."""
        tensor = torch.empty(0, dtype=self.dtype, device=memory.device)
        return tensor.set_(memory.untyped_storage(), self.offset, self.shape, self.stride)

    @property
    def place(self) -> View:
        """Without what autograd knows, which a write may change."""
        return replace(self, requires_grad=False, is_leaf=True)

    @property
    def end(self) -> int:
        return end_of(self.shape, self.stride, self.offset) * self.dtype.itemsize


@dataclass(frozen=True)
class GeneratorState:
    device: str
    state: bytes = field(repr=False)

    def generator(self) -> torch.Generator:
        return torch.Generator(self.device).set_state(as_memory(self.state))


@dataclass(frozen=True)
class Call:
    """A value is a constant, a View, a GeneratorState, or a list of values."""

    function: str  # `namespace::op.overload` or `module:function`
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    blocks: Sequence[Block]
    autocast: Mapping[str, torch.dtype] = field(default_factory=dict)  # by type of device
    is_grad_enabled: bool = False
    has_result: bool = False  # otherwise the reference says what is right
    result: Any = None
    written: Mapping[int, int] = field(default_factory=dict)  # the block that each then became
    random: Mapping[str, bytes] = field(default_factory=dict)  # by device, if it drew numbers
    incoming: Mapping[str, View] = field(default_factory=dict)  # gradients, by result
    place: str = ""  # in the program

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]

    @property
    def is_of_op(self) -> bool:
        return "::" in self.function

    @property
    def given(self) -> list[Any]:
        return [*self.arguments, *self.keywords.values()]

    @property
    def shape(self) -> str:
        """Calls of one shape differ only in what their tensors hold."""
        return repr(
            (self.function, self.arguments, self.keywords, self.autocast, self.is_grad_enabled)
        )

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def empty_memory(self) -> list[Tensor]:
        """For tensors that have only their shapes."""
        return [torch.empty(block.size, dtype=torch.uint8, device="meta") for block in self.blocks]

    @contextmanager
    def under_autocast(self) -> Iterator[None]:
        with ExitStack() as stack:
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            yield


def end_of(shape: Sequence[int], stride: Sequence[int], offset: int) -> int:
    """The index after a tensor's last element, in its storage."""
    if 0 in shape:
        return 0
    return offset + 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def leaves_in(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves_in(item)
    else:
        yield value


def views_in(value: object) -> list[View]:
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, View)]


def map_leaves(change: Callable[[Any], object], value: object) -> Any:
    if isinstance(value, list | tuple):
        return [map_leaves(change, item) for item in value]
    return change(value)


def rebuilt(value: object, memory: Sequence[Tensor]) -> Any:
    """A described value, with its tensors in `memory`, which has the bytes of each block."""

    def real(leaf: object) -> object:
        if isinstance(leaf, View):
            return leaf.of(memory[leaf.block])
        return leaf.generator() if isinstance(leaf, GeneratorState) else leaf

    return map_leaves(real, value)


def as_memory(content: bytes) -> Tensor:
    """A copy, since only torch's own memory is aligned as kernels expect."""
    if not content:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8).clone()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
