"""Puts other code in an op's place, at the step of compiling or exporting that removes mutation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch

from ..loading.library import Library
from ..op import Kernel, Op, Values
from ..private.compiler import functionalizing_mode, is_traced_type
from ..private.dispatch import Overload
from ..private.modes import DispatchMode

Rewrite = Callable[[Values], Kernel | None]  # from the arguments to what takes them
_rewrites: dict[Op, list[Rewrite]] = {}


def add_rewrite(library: Library, op: Op, rewrite: Rewrite) -> None:
    """A new rewrite goes before those that the op has. torch takes only one rule for an op."""
    if op not in _rewrites:
        arguments = op.overload, functionalizing_mode(), partial(_rule, op)
        torch.library.register_torch_dispatch(*arguments, lib=library.registrations)
    _rewrites.setdefault(op, []).insert(0, rewrite)


def _rule(
    op: Op,
    mode: DispatchMode,
    overload: Overload,
    types: Sequence[type],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    # A subclass such as DTensor goes first, and then calls the op on the tensors inside it.
    if all(map(is_traced_type, types)):
        for rewrite in _rewrites[op]:
            if kernel := rewrite(op.gather(args, kwargs)):
                with mode:
                    return kernel(*args, **kwargs)
    return mode.__torch_dispatch__(overload, types, args, kwargs)
