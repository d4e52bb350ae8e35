"""The call that a check is about to judge, in enough detail to repeat it without opgen."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

Values = dict[str, Any]  # by the name of an argument or a result
Mode = Literal["backward", "forward", "second order"]


class Far(NamedTuple):
    """A tensor's rows become the last of `size` along `dim`, which are `stride` elements apart."""

    dim: int
    size: int
    stride: int = 0  # if 0, the whole is contiguous


class Differentiation(NamedTuple):
    mode: Mode
    point: Mapping[str, torch.Tensor]
    varying: Sequence[str]


@dataclass(frozen=True)
class Trial:
    values: Values
    other: Values | None = None  # whose results these must equal
    has_gradients: bool = False
    requires_grad: bool = False  # of the inputs, in a call under `no_grad`
    shows_inputs: bool = False  # and the gradients that come in, as the call leaves them
    differentiation: Differentiation | None = None
    autocast: torch.dtype | None = None
    backend: str = ""  # of torch.compile
    batched: Mapping[str, int] = field(default_factory=dict)  # the dim of each, under vmap
    sample: int = 0  # of that batch
    far: Mapping[str, Far] = field(default_factory=dict)
    tails: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # a dim, and its last rows
    is_poisoned: bool = False  # whether new memory is
    is_traced: bool = False  # whether fake tensors are compared with real ones


@dataclass
class CallLog:
    """Hears of each call before it is made, since the process may not outlive it."""

    on_sample: Callable[[object], None] = lambda _: None
    on_trial: Callable[[Trial | None], None] = lambda _: None
    trial: Trial | None = None  # None if only opgen could repeat the call

    def stage(self, trial: Trial | None) -> None:
        self.trial = trial
        self.on_trial(trial)
