"""What each rank does for test_dtensor.py, with the ops of tests/projects/tuned."""

import importlib
import os

import torch
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

from support.differential import numbers

tuned = importlib.import_module(os.environ["PACKAGE"])


def observe(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*(leaf * 1 for leaf in leaves))
    with torch.inference_mode():
        inferred = function(*inputs)
    return result, inferred, *torch.autograd.grad(result, leaves, result.detach())


def stepped(weight, by):
    return [tuned.step_(weight.clone().detach().requires_grad_(), by)]


def main():
    mesh = init_device_mesh("cpu", (2,))
    x, w = numbers(5, 3).float(), numbers(5, 3, start=20).float()
    calls = [(tuned.product, x, w), (tuned.scaled_exp, x, w), (tuned.gate, x, w), (tuned.energy, x)]
    calls.append((lambda x: tuned.doubled(x).view(-1, 3, 1), x))
    runs = [(lambda *given, f=f: observe(f, given), inputs) for f, *inputs in calls]
    for function, inputs in [*runs, (stepped, [x[:, 0], w[:, 0]])]:
        spread = [distribute_tensor(tensor, mesh, [Shard(0)]) for tensor in inputs]
        with CommDebugMode() as communication:
            found = function(*spread)
        assert communication.get_total_counts() == 0
        assert_close([tensor.full_tensor() for tensor in found], function(*inputs))
        print("is quiet and right")
