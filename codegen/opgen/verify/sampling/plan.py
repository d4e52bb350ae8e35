"""What is chosen before an input is made, and how the choices are spread over samples."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, TypeVar

_Option = TypeVar("_Option")

SMALL_SIZES = (2, 3, 4, 5, 6, 7)
# Vectors, warps, tiles and blocks end at these.
EDGES = (1, *(edge + step for edge in (8, 32, 64, 128, 256, 1024) for step in (-1, 0, 1)))
EDGES += (2049, 4097)  # past the largest blocks, and the integers that float16 holds
FEW_EDGES = (1, 9, 33, 257, 2049)


class Oddity(Enum):
    """What makes a sample unusual. An op may refuse such a one. Reports show the value."""

    NONE = ""
    A_ZERO = "a zero in each tensor"
    ZERO_ROWS = "a row of zeros in each tensor"
    ALL_ZEROS = "only zeros in the first tensor"
    TIES = "ties"
    ENDS = "the ends of a narrow dtype"
    LARGE = "large values"
    ARGUMENT = "an unusual argument"


@dataclass(frozen=True)
class Plan:
    """The same plan always gives the same sample. What it leaves open is drawn."""

    seed: int
    sizes: dict[str, int] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()  # sizes that a condition may round, but not redraw
    scale: float = 1.0  # of floating values
    given: dict[str, Any] = field(default_factory=dict)  # arguments that are not drawn
    oddity: Oddity = Oddity.NONE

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
