"""The calls that the folder beside this file holds."""

import torch


def constants(*values, **_):
    return values


def write(x, y):
    x.add_(y)
    return x[1:], x * 2


def draw(x, generator=None):
    return torch.rand(x.shape, generator=generator)


def make_calls(call):
    call(constants, None, True, 2**40, 0.1, -torch.inf, 1 + 2j, "ü\n", [[1], []], key=torch.half)
    call(constants, torch.device("cuda", 1), torch.strided, torch.channels_last, torch.ones(0, 3))
    both = torch.arange(12, dtype=torch.bfloat16).view(3, 4)
    for _ in range(3):
        call(write, both[:, 1], both[:, 3])
    torch.manual_seed(5)
    with torch.autocast("cpu"):
        call(draw, torch.ones(2, requires_grad=True))
    call(draw, torch.tensor([True]), torch.Generator().manual_seed(6))
    call(constants, torch.zeros(1 << 18))
    call(constants, print)
