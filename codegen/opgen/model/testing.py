"""What an op's `test` key says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opgen.model.expr import Expr

BATCH = "..."
CHECK_NAMES = (
    "runs", "opcheck", "fake", "strided", "empty", "written", "mutation", "autocast", "grad",
    "tangent", "gradgrad", "vmap", "compile", "autogen", "sharding", "onnx", "cuda",
    "reference",
)  # fmt: skip


@dataclass(frozen=True)
class Range:
    """Integers from `start` up to, but not including, `stop`."""

    start: Expr
    stop: Expr
    arrangement: str = ""  # of a tensor's values: "sorted", "distinct" or "offsets"


@dataclass(frozen=True)
class Between:
    low: Expr
    high: Expr


@dataclass(frozen=True)
class Choices:
    items: tuple[Expr, ...]


Domain = Range | Between | Choices


def expressions_of(domain: Domain) -> tuple[Expr, ...]:
    if isinstance(domain, Choices):
        return domain.items
    return (domain.start, domain.stop) if isinstance(domain, Range) else (domain.low, domain.high)


@dataclass(frozen=True)
class Testing:
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, Domain] = field(default_factory=dict)
    waived: Mapping[str, str] = field(default_factory=dict)  # the reason, by check
