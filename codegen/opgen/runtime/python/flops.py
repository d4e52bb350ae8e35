"""`flops`, for FlopCounterMode."""

from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from . import private_extras
from .call import Call
from .library import Library


def register(library: Library) -> None:
    for name in {name.partition(".")[0] for name, op in library.ops.items() if op.flops}:
        packet = getattr(getattr(torch.ops, library.origin.namespace), name)
        register_flop_formula(packet, get_raw=True)(partial(_count, library, name))


def _count(library: Library, name: str, /, *args: Any, out_val: Any, **kwargs: Any) -> Any:
    """The counter has one formula for all of an op's overloads."""
    overload = private_extras.overload_for(f"{library.origin.namespace}::{name}", args, kwargs)
    op = library.ops.get(name if overload == "default" else f"{name}.{overload}")
    if op is None or op.flops is None:
        return 0
    call, counts = Call(op, op.gather(args, kwargs)), []
    call.run([op.bind, lambda call: counts.append(op.flops(call))])
    return torch.sym_int(counts[0])
