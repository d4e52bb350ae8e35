"""What a check raises when an op is wrong, as opposed to whatever the op raises itself."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Expectation:
    """What one result, or one element of it, should have been."""

    label: str
    value: object  # a number if there is an index; else a whole result
    index: tuple[int, ...] | None = None
    allowed: float = 0.0


@dataclass(frozen=True)
class Slope:
    """What finite differences give for the weighted sum of the outputs, along a direction."""

    weights: dict[str, Tensor]
    direction: dict[str, Tensor]
    value: float
    allowed: float
    step: float = 0  # 0 if the value is backward mode's


class Mismatch(AssertionError):
    """An op's results or gradients are not those that it should give."""

    # `opgen.watch` sets these: the op's name, the `nn.Module` and the line that called it.
    op = module = line = ""

    def __init__(self, message: str, expected: Expectation | Slope | None = None) -> None:
        super().__init__(message)
        self.expected = expected

    def within(self, context: str) -> Mismatch:
        return Mismatch(f"{context}, {self}", self.expected)
