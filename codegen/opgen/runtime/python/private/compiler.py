"""torch.compile and torch.export."""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from .dispatch import Guard

_C: Any = torch._C
Function = TypeVar("Function", bound=Callable[..., object])
GRAPH_RUNNER = "torch._functorch._aot_autograd.runtime_wrappers"


def example_of(size: int | torch.SymInt) -> int | None:
    """What a symbolic size is in the call that is being traced, unless the data decides."""
    return size if isinstance(size, int) else cast(int | None, size.node.hint)


def change_default(config: ModuleType, name: str, change: Callable[[str], str]) -> None:
    """Assigning to one of torch's settings would hold in this thread only."""
    entry = config._config[name]
    is_set = isinstance(entry.env_value_default, type(entry.default))
    entry.env_value_default = change(entry.env_value_default if is_set else entry.default)


def current_compilation() -> object | None:
    """An object that lasts while torch.compile works on one graph."""
    return torch._guards.TracingContext.try_get()


def hidden_from_dynamo(function: Function) -> Function:
    """After a graph break, torch.compile would compile the function and all that it calls.

    Unlike `torch.compiler.disable`, this costs nothing at a call, and doesn't import Dynamo.
    """
    if isinstance(function, FunctionType | MethodType):
        frames = _C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(function.__code__, skip)
    return function


def end_graph() -> None:
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()


def functionalizing_mode() -> type:
    return torch._subclasses.functional_tensor.FunctionalTensorMode


def is_traced_type(kind: type) -> bool:
    functional, fake = torch._subclasses.functional_tensor, torch._subclasses.FakeTensor
    return kind in (Tensor, functional.FunctionalTensor) or issubclass(kind, fake)


def export_keeps_ops_whole() -> bool:
    """torch.export does, except for AOTInductor."""
    from torch._functorch import config

    return not config.decompose_custom_triton_ops


def without_wrap_triton() -> Guard:
    return torch._library.triton.set_wrap_triton_enabled(False)


def let_graphs_take(subclass: type[Tensor]) -> None:
    """Before 2.16, a check on a compiled graph's first run fails on any unlisted subclass.

    GRAPH_RUNNER must have been imported.
    """
    runner: Any = sys.modules[GRAPH_RUNNER]
    if hasattr(runner, "HANDLED_TYPES"):
        runner.HANDLED_TYPES = (*runner.HANDLED_TYPES, subclass)
