"""What an op's `test` key says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opgen.model.expr import Expr

BATCH = "..."
CHECK_NAMES = (
    "runs", "repeat", "opcheck", "fake", "strided", "empty", "written", "mutation", "isolated",
    "invariant", "offsets", "nonfinite", "autocast", "grad", "tangent", "gradgrad", "vmap",
    "compile", "autogen", "sharding", "onnx", "cuda", "stream", "reference",
)  # fmt: skip


@dataclass(frozen=True)
class Range:
    """Integers from `start` up to, but not including, `stop`."""

    start: Expr
    stop: Expr
    arrangement: str = ""  # of a tensor's values: "sorted", "distinct" or "offsets"
    dim: int | None = None  # along which they are distinct, if not over the whole tensor


@dataclass(frozen=True)
class Between:
    low: Expr
    high: Expr


@dataclass(frozen=True)
class Choices:
    items: tuple[Expr, ...]


Part = Range | Between | Choices


@dataclass(frozen=True)
class Mixture:
    """Most values come from the first part."""

    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Longest:
    """The largest step of a tensor of offsets."""

    tensor: str


Domain = Part | Mixture | Longest


def parts_of(domain: Domain | None) -> tuple[Part, ...]:
    if isinstance(domain, Mixture):
        return domain.parts
    return (domain,) if isinstance(domain, Part) else ()


def expressions_of(domain: Domain) -> tuple[Expr, ...]:
    match domain:
        case Range():
            return domain.start, domain.stop
        case Between():
            return domain.low, domain.high
        case Choices():
            return domain.items
    return tuple(expr for part in parts_of(domain) for expr in expressions_of(part))


@dataclass(frozen=True)
class Testing:
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, Domain] = field(default_factory=dict)
    waived: Mapping[str, str] = field(default_factory=dict)  # the reason, by check
    most: Mapping[str, int] = field(default_factory=dict)  # by dim
    unchecked: frozenset[str] = frozenset()  # results, and mutated arguments
    is_batch_invariant: bool = False

    @property
    def ranges(self) -> list[tuple[str, Range]]:
        """Each with its argument, and also those within a mixture."""
        parts = ((name, part) for name, one in self.values.items() for part in parts_of(one))
        return [(name, part) for name, part in parts if isinstance(part, Range)]
