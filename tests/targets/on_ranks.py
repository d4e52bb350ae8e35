"""What each rank does for test_dtensor.py."""

import importlib
import os

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

from support.differential import numbers

whole = importlib.import_module(os.environ["PACKAGE"])


def sharded(x, w):
    product, square = whole.both(x, w)
    return whole.scale_(product, square) + whole.wave(x, w)


def overwritten(x, w):
    """The formula for `out` makes zeros like it."""
    return whole.square_into(x, out=w * 1)


def gathered(x, w):
    return whole.scale_all([x, whole.gather(w)], w.sum())[0]


def observe(function, inputs):
    leaves = [tensor.requires_grad_() for tensor in inputs]
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, result.detach())


def main():
    mesh = init_device_mesh("cpu", (2,))
    for function, placement in (
        (sharded, Shard(0)),
        (gathered, Shard(0)),
        (overwritten, Replicate()),
    ):
        inputs = numbers(5, 3), numbers(5, 3, start=20)
        spread = [distribute_tensor(tensor, mesh, [placement]) for tensor in inputs]
        with CommDebugMode() as communication:
            found = observe(function, spread)
        assert_close([tensor.full_tensor() for tensor in found], observe(function, inputs))
        print(function.__name__, "sends" if communication.get_total_counts() else "is quiet")
