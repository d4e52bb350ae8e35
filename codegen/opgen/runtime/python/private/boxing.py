"""How the dispatcher passes values to a Python kernel."""

from typing import Any

import torch

from .compiler import hidden_from_dynamo
from .dispatch import Overload

_C: Any = torch._C


def dispatch_without_boxing(overload: Overload) -> None:
    """From 2.14, the dispatcher can hand Python's values straight to a Python kernel.

    `custom_op` turns that on too. It hides the op from the profiler, so not while that runs.
    """
    op: Any = overload
    if not hasattr(op, "_enable_pyobj_dispatch") or not op._can_enable_pyobj_dispatch():
        return
    boxed, is_profiling = op._op, _C._autograd._profiler_enabled
    op._enable_pyobj_dispatch(True)
    unboxed = op._op

    def dispatch(*args: object, **kwargs: object) -> object:
        return boxed(*args, **kwargs) if is_profiling() else unboxed(*args, **kwargs)

    op._op = hidden_from_dynamo(dispatch)
