"""Calls of tests/projects/parts. No size is even, and one of 1 leaves a rank an empty shard."""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Call(NamedTuple):
    function: Callable
    shapes: list
    has_gradients: bool = True
    written: tuple = ()  # for each of the first inputs, the placements that it may have


def op(name):
    return lambda *args: getattr(torch.ops.parts, name)(*args)


def write(x, w):
    return torch.ops.parts.scale_(x.clone(), w)


def step(a, b, d_a, d_b):
    return torch.ops.parts.step([a, b], [d_a, d_b], 0.5)


CALLS = {
    "product": Call(op("product"), [(5, 7), (7, 3)]),
    # torch's own `t()`, in the formulas, gathers a tensor that has an empty shard.
    "forward_of_ones": Call(op("product"), [(1, 1), (1, 3)], False),
    "product_of_ones": Call(op("product"), [(1, 1), (1, 3)]),
    "norm": Call(op("norm"), [(1, 5, 3), (3,), (3,)]),
    "gate": Call(op("gate"), [(5, 3), (5, 3)]),
    "broadcast": Call(op("gate"), [(5, 1), (7, 1, 3)]),
    "softmax": Call(op("softmax"), [(5, 3)]),
    "softmax_along_rows": Call(lambda x: torch.ops.parts.softmax(x, 0), [(5, 3)]),
    "total": Call(lambda x: torch.ops.parts.total(x, 1), [(5, 3, 1)]),
    "running": Call(op("running"), [(5, 3)]),
    "shrink": Call(op("shrink"), [(5, 3)]),
    "unused": Call(lambda x, y: torch.ops.parts.pair(x, y)[0], [(5, 3), (5, 3)]),
    "write": Call(write, [(5, 3), (5, 3)], written=("R01",)),
    "accumulate": Call(op("accumulate"), [(3,), (5, 3)], False, ("R0",)),
    "step": Call(step, [(5, 3), (1,), (5, 3), (1,)], False, ("R01", "R0")),
    "noise": Call(op("noise"), [(5, 3)]),
    "positives": Call(op("positives"), [(7,)], False),
    "unruled": Call(op("unruled"), [(5,)], False),
    "composite": Call(op("twice"), [(3, 3)], False),
}

# By the rank of the mesh: inputs that need no collective, forward or backward, and their results.
QUIET = {
    1: [
        ("product", "0 R", "0"),
        ("product", "R 1", "1"),
        ("product", "1 0", "P"),
        ("product", "R R", "R"),
        ("forward_of_ones", "1 0", "P"),
        ("forward_of_ones", "0 R", "0"),
        ("norm", "0 R R", "0"),
        ("norm", "1 R R", "1"),
        ("gate", "1 R", "1"),
        ("broadcast", "R 0", "0"),
        ("broadcast", "0 R", "1"),
        ("softmax", "0", "0"),
        ("total", "2", "1"),
        ("shrink", "1", "1"),
        ("unused", "1 1", "1"),
        ("write", "1 R", "1"),
        ("accumulate", "0 1", "0 1"),
        ("step", "1 R 1 R", "P R"),
        ("step", "0 0 R 0", "P P"),
        ("noise", "R", "R"),
    ],
    2: [
        ("product", "01 R0", "0P"),
        ("product", "11 00", "PP"),
        ("product", "0R R1", "01"),
        ("norm", "11 RR RR", "11"),
        ("norm", "10 RR RR", "10"),
        ("gate", "01 01", "01"),
        ("step", "01 R0 01 R0", "PP RP"),
    ],
}
