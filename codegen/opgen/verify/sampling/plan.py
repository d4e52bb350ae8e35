"""What is chosen before an input is made, and how the choices are spread over samples."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

_Option = TypeVar("_Option")

SMALL_SIZES = (2, 3, 4, 5, 6, 7)
# Vectors, warps, tiles and blocks end at these.
EDGES = (1, *(edge + step for edge in (8, 32, 64, 128, 256, 1024) for step in (-1, 0, 1)))
FEW_EDGES = (1, 9, 33, 257, 1025)


@dataclass(frozen=True)
class Plan:
    """The same plan always gives the same sample. What it leaves open is drawn."""

    seed: int
    sizes: dict[str, int] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()  # sizes that a condition may round, but not redraw
    scale: float = 1.0  # of floating values

    def with_sizes(self, sizes: dict[str, int]) -> Plan:
        return replace(self, sizes=self.sizes | sizes, pinned=frozenset(sizes))


class Coverage:
    """Picks so that any two options meet early, and whole combinations don't repeat."""

    def __init__(self) -> None:
        self.seen: Counter[object] = Counter()

    def pick(
        self, name: str, options: Sequence[_Option], earlier: dict[str, Any], rng: random.Random
    ) -> _Option:
        others = [(key, repr(value)) for key, value in earlier.items()]

        def familiarity(option: _Option) -> tuple[int, int, int, float]:
            own = (name, repr(option))
            met = sum(self.seen[other, own] > 0 for other in others)
            return met, self.seen[*others, own], self.seen[own], rng.random()

        return min(options, key=familiarity)

    def record(self, choices: dict[str, Any]) -> None:
        made = [(key, repr(value)) for key, value in choices.items()]
        for index, own in enumerate(made):
            self.seen.update([own, (*made[:index], own), *((other, own) for other in made[:index])])
