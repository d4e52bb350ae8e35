"""Times rivals in turns, so that a busy machine slows them all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

Call = Callable[[], object]
_SECONDS_FOR_A_TURN = 0.005
_BALLAST = 512 << 20  # bytes, to push all else out of the caches


def seconds(
    functions: Sequence[Call], budget: float = 2.0, device: str = "cpu", is_cold: bool = False
) -> list[float]:
    """The median time of one call of each, over at least three turns, after a warm-up."""
    ballast = torch.ones(_BALLAST, dtype=torch.uint8, device=device) if is_cold else None

    def wait() -> None:
        if device != "cpu":
            torch.accelerator.synchronize()

    def time_of(function: Call, repeats: int) -> float:
        if ballast is not None:
            repeats = 1  # a second call would be warm
            ballast.add_(1)  # a plain fill might go round the caches
            wait()
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        wait()
        return (time.perf_counter() - start) / repeats

    repeats = []
    for function in functions:
        time_of(function, 1)
        repeats.append(max(1, int(_SECONDS_FOR_A_TURN / time_of(function, 1))))
    turns: list[list[float]] = []
    deadline = time.perf_counter() + budget
    while len(turns) < 3 or time.perf_counter() < deadline:
        turns.append(list(map(time_of, functions, repeats)))
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def duration(value: float) -> str:
    if value >= 0.9995:  # which rounds to 1
        return f"{value:.3g} s"
    if value >= 0.9995e-3:
        return f"{value * 1e3:.3g} ms"
    return f"{value * 1e6:.3g} µs"


def speed_up(rival: str, times: Mapping[str, float]) -> str:
    return f"{times[rival] / times['op']:.2f}x" if rival in times else ""
