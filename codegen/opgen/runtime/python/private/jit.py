"""The graph that torch.jit.trace records."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .lookup import find

_C: Any = torch._C
# torch's stubs lack most methods of these.
Node: TypeAlias = Any
Value: TypeAlias = Any
is_tracing: Callable[[], bool] = find("_is_tracing")  # torch 2.16 has no `torch.jit.trace`


class Trace:
    def __init__(self) -> None:
        self._state = _C._get_tracing_state()
        self.constant: Callable[[object], Value] = self._state.graph().insertConstant
        self.value_of: Callable[[Tensor], Value] = _C._get_value_trace

    def add(self, kind: str, inputs: list[Value]) -> Node:
        """A node, with no outputs yet."""
        return self._state.graph().insertNode(self._state.graph().create(kind, inputs, 0))

    def set_value(self, tensor: Tensor, output: Value) -> None:
        output.inferTypeFrom(tensor)
        _C._set_value_trace(tensor, output)

    @contextmanager
    def paused(self) -> Iterator[None]:
        _C._set_tracing_state(None)
        try:
            yield
        finally:
            _C._set_tracing_state(self._state)
