"""What an op keeps in Python's memory, against the number of shapes that it has met."""

from __future__ import annotations

import gc
import multiprocessing
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from benchmarks import rivals
from benchmarks.tables import print_header, print_row

_COUNTS = (100, 10_000)
_WARM_UP_LENGTHS = range(1, 5)


def print_growth(package: str) -> None:
    """`package` is one of `rivals.generated_in_python`."""
    rows = []
    # Each row has a new process, where no earlier call has filled a cache.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for make in (rivals.custom_op, partial(rivals.imported, package, rivals.PYTHON_TARGET)):
            for has_grad in (False, True):
                sizes = pool.submit(_growth, make, has_grad).result()
                name = make().name + (", with grad" if has_grad else "")
                rows.append((name, *(f"{size / 1024:,.1f} KiB" for size in sizes)))
    print_header("Growth of traced memory", "", *(f"{n:,} shapes" for n in _COUNTS), "peak")
    for row in rows:
        print_row(*row)


def _growth(make: Callable[[], rivals.Rival], has_grad: bool) -> list[int]:
    """The bytes still held after each count of shapes, and then the most held at any time."""
    product = make().function

    def call(length: int) -> None:
        x = torch.ones(length, requires_grad=has_grad)
        result = product(x, x)
        if has_grad:
            torch.autograd.grad(result, x, x)

    for length in _WARM_UP_LENGTHS:
        call(length)
    gc.collect()
    tracemalloc.start()
    sizes = []
    for count in range(1, _COUNTS[-1] + 1):
        call(_WARM_UP_LENGTHS[-1] + count)
        if count in _COUNTS:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    return [*sizes, tracemalloc.get_traced_memory()[1]]
