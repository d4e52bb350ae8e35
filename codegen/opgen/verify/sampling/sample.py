"""One set of arguments."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from opgen.runtime.python.values import show
from opgen.verify.sampling.plan import Plan
from opgen.verify.sampling.subject import Values, all_tensors, changed, copied


@dataclass(frozen=True)
class Sample:
    _values: Values
    plan: Plan
    index: int = 0  # among those that one call of `samples` yields
    guesses: tuple[str, ...] = ()  # arguments whose value nothing in the YAML vouches for

    @property
    def values(self) -> Values:
        """A new copy each time, since a faulty kernel may write to any of it."""
        return changed(self._values, copied)

    @property
    def is_empty(self) -> bool:
        return any(tensor.numel() == 0 for tensor in all_tensors(self._values))

    @property
    def elements(self) -> int:
        return max((tensor.numel() for tensor in all_tensors(self._values)), default=0)

    def __str__(self) -> str:
        shown = {n: v for n, v in self._values.items() if not isinstance(v, torch.Generator)}
        text = ", ".join(f"{name}={show(value)}" for name, value in shown.items())
        scaled = f"; floats are {self.plan.scale:g} times their usual size"
        return (text or "no arguments") + (scaled if self.plan.scale != 1 else "")
