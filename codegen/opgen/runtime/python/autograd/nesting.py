"""Autograd sees a flat row of tensors, where an op may have lists of them."""

from collections.abc import Sequence
from itertools import islice

from ..values import LISTS


class Nesting:
    """Which of some values are lists, and how long."""

    def __init__(self, values: Sequence[object]) -> None:
        self.lengths = [len(value) if isinstance(value, LISTS) else None for value in values]

    def flatten(self, values: Sequence[object]) -> Sequence[object]:
        """None in place of a list stands for a None for each item."""
        flat: list[object] = []
        for value, length in zip(values, self.lengths, strict=True):
            if length is None:
                flat.append(value)
            else:
                flat += value if isinstance(value, LISTS) else [None] * length
        return flat

    def nest(self, flat: Sequence[object]) -> Sequence[object]:
        rest = iter(flat)
        return [next(rest) if n is None else list(islice(rest, n)) for n in self.lengths]

    def labels(self, names: Sequence[str]) -> Sequence[str]:
        """One for each place in the flat row."""
        found = []
        for name, length in zip(names, self.lengths, strict=True):
            found += [name] if length is None else [f"{name}[{i}]" for i in range(length)]
        return found
