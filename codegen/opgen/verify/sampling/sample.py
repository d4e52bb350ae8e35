"""One set of arguments."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from opgen.runtime.python.values import show, tensors_in
from opgen.verify.sampling.plan import Oddity, Plan
from opgen.verify.sampling.subject import Values, all_tensors, changed, copied, is_floating
from opgen.verify.sampling.trial import CallLog, Trial

_MOST_SHOWN = 16  # elements of a tensor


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

    def announce(self, log: CallLog) -> None:
        log.on_sample(self)
        log.stage(Trial(self._values))

    def __str__(self) -> str:
        shown = {n: v for n, v in self._values.items() if not isinstance(v, torch.Generator)}
        parts = [", ".join(f"{n}={self._show(v)}" for n, v in shown.items()) or "no arguments"]
        fills = ((n, v) for n, v in self.plan.given.items() if tensors_in(self._values[n]))
        parts += [f"{name} is filled with {value}" for name, value in fills]
        if self.plan.scale != 1:
            parts.append(f"floats are {self.plan.scale:g} times their usual size")
        if self.plan.oddity not in (Oddity.NONE, Oddity.LARGE, Oddity.ARGUMENT):
            parts.append(f"drawn with {self.plan.oddity.value}")
        return "; ".join(parts)

    def _show(self, value: object) -> str:
        """Integers are often indices or lengths, on which a failure hangs as much as on a size."""
        if not isinstance(value, torch.Tensor) or is_floating(value):
            return show(value)
        return show(value) + (f" {value.tolist()}" if 0 < value.numel() <= _MOST_SHOWN else "")
