"""The ops that the dispatcher has."""

from __future__ import annotations

from typing import Any

import torch

from opgen.runtime.python.private.dispatch import Overload

_C: Any = torch._C


def op_names() -> set[str]:
    """As `namespace::op.overload`, without those that opgen's runtime hides."""
    return {name for name in _C._dispatch_get_all_op_names() if "::_opgen" not in name}


def overload_named(name: str) -> Overload:
    namespace, _, full_name = name.partition("::")
    plain_name, _, overload = full_name.partition(".")
    packet = getattr(getattr(torch.ops, namespace), plain_name)
    found: Overload = getattr(packet, overload or "default")
    return found
