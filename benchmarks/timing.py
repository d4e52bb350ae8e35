"""Times rivals in turns, so that a busy machine slows them all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import torch


def seconds(functions: Sequence[Callable[[], object]], budget: float = 2.0) -> list[float]:
    """The median time of one call of each, over at least three turns."""
    repeats = []
    for function in functions:
        function()
        repeats.append(max(1, int(0.005 / _time(function, 1))))
    turns: list[list[float]] = []
    deadline = time.perf_counter() + budget
    while len(turns) < 3 or time.perf_counter() < deadline:
        turns.append(list(map(_time, functions, repeats)))
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def _time(function: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(value: float) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"
