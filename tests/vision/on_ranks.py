"""Run by support/ranks.py. Each split must stay as it is, forward and backward."""

import torch
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

import opgen_vision
from support.vision import POOLING, boxes

WHOLE, SUM, FIRST, SECOND = Replicate(), Partial(), Shard(0), Shard(1)


def check(function, tensors, placements, expected):
    """`expected` has the placements of the output, and of each gradient."""
    mesh = init_device_mesh("cpu", (2,))

    def results(inputs):
        leaves = [tensor.requires_grad_() for tensor in inputs if tensor.dim() != 2]
        output = function(*inputs)
        return [output, *torch.autograd.grad(output, leaves, output.detach())]

    shards = [distribute_tensor(t, mesh, [p]) for t, p in zip(tensors, placements, strict=True)]
    with CommDebugMode() as collectives:
        sharded = results(shards)
    assert collectives.get_total_counts() == 0
    assert [tensor.placements[0] for tensor in sharded] == expected
    assert_close([tensor.full_tensor() for tensor in sharded], results(tensors))


def main():
    torch.manual_seed(0)
    input = torch.randn(3, 12, 5, 5).double()
    for name in POOLING:

        def pool(input, rois, name=name):
            return getattr(opgen_vision, name)(input, rois, 2)

        for count in (5, 1):  # uneven shards, and an empty one
            check(pool, [input, boxes(count, 3, 5)], [WHOLE, FIRST], [FIRST, SUM])
        if not name.startswith("ps_"):
            check(pool, [input, boxes(5, 3, 5)], [SECOND, WHOLE], [SECOND, SECOND])

    def convolve(input, offset, weight, bias, mask):
        return opgen_vision.deform_conv2d(input, offset, weight, bias, mask=mask)

    shapes = [(3, 8, 4, 4), (4, 6, 2, 2), (4,), (3, 4, 4, 4)]
    tensors = [input, *(torch.randn(shape).double() for shape in shapes)]
    placements = [FIRST, FIRST, WHOLE, WHOLE, FIRST]
    check(convolve, tensors, placements, [FIRST, FIRST, FIRST, SUM, SUM, FIRST])
    print("all splits stayed")
