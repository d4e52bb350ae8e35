"""Puts other code in an op's place, at the step of compiling or exporting that removes mutation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import private_extras
from .description import Op
from .library import Library

Kernel = Callable[..., Any]
Rewrite = Callable[[dict[str, Any]], Kernel | None]  # from the arguments to what takes them
_rewrites: dict[Op, list[Rewrite]] = {}


def add_rewrite(library: Library, op: Op, rewrite: Rewrite) -> None:
    """It goes before those that the op has. torch itself takes only one rule for an op."""
    if op not in _rewrites:
        arguments = op.overload, private_extras.functionalizing_mode(), partial(_rule, op)
        torch.library.register_torch_dispatch(*arguments, lib=library.registrations)
    _rewrites.setdefault(op, []).insert(0, rewrite)


def _rule(op: Op, mode: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
    # A subclass such as DTensor goes first, and then calls the op on the tensors inside it.
    if all(map(private_extras.is_traced_type, types)):
        for rewrite in _rewrites[op]:
            if kernel := rewrite(op.gather(args, kwargs)):
                with mode:
                    return kernel(*args, **kwargs)
    return mode.__torch_dispatch__(overload, types, args, kwargs)
