"""Stands for the library's tests."""

import oldlib
import torch
from oldlib import functional as f

torch.manual_seed(0)
SIZES = [(2, 3, 5), (4, 6, 3), (7, 2, 10), (3, 11, 5), (5, 8, 13)]
for turn, (n, d, m) in enumerate(SIZES):
    dtype = torch.float64 if turn % 2 else torch.float32
    x, weight = torch.randn(n, d, dtype=dtype), torch.randn(m, d, dtype=dtype)
    batch = torch.randn(*(2, n, 3)[: turn % 4], d, dtype=dtype)
    oldlib.linear(batch, weight, torch.randn(m, dtype=dtype))
    oldlib.linear(batch.requires_grad_(), weight=weight)
    f.gate(torch.cat([x, x + 1], 1))
    f.tile(x, (2, 1, 3, 5, 4)[turn], dtype=torch.float16 if turn > 2 else None)
    f.join(x, weight)
    f.positives(x), f.positives(-x.abs())
    f.segment_sums(x[0], torch.tensor([0, *range(1, d, 2), d]))
    f.loss(x, torch.tensor([-100, *[d - 1] * (n - 1)]), "sum")
    f.add_(x.clone().T, x.T)
    f.step([x.clone(), weight[0].clone()], [x, weight[0]], 1)
    f.softmax(x, with_sums=turn > 1)
    f.noisy(x)
    f.shuffled(torch.arange(20.0 + turn)), f.shuffled(torch.arange(20.0 + turn))
    f.apply(x, abs)
    torch.ops.oldlib.fill(x, torch.zeros_like(x), value=2)
    torch.ops.oldlib.row_sums(batch.detach())
    with torch.inference_mode(turn == 0):
        torch.ops.oldlib.square(x)
    f.scaled(torch.arange(n), (2, 0.5)[turn % 2])
    f.doubled(x.clone().requires_grad_())
    f.decay_(torch.nn.Parameter(x.clone()))
