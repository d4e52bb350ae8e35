"""`flops`, for FlopCounterMode."""

from functools import partial

import torch
from torch.utils.flop_counter import register_flop_formula

from ..loading.library import Library
from ..private.schemas import overload_for


def register(library: Library) -> None:
    for name in {op.full_name.partition(".")[0] for op in library.flops}:
        packet = getattr(getattr(torch.ops, library.origin.namespace), name)
        register_flop_formula(packet, get_raw=True)(partial(_count, library, name))


def _count(
    library: Library, name: str, /, *args: object, out_val: object, **kwargs: object
) -> object:
    """The counter has one formula for all of an op's overloads."""
    overload = overload_for(f"{library.origin.namespace}::{name}", args, kwargs)
    op = library.ops.get(name if overload == "default" else f"{name}.{overload}")
    if op is None or op not in library.flops:
        return 0
    return torch.sym_int(library.flops[op](*op.gather(args, kwargs).values()))
