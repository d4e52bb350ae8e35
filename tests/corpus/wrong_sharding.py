"""False claims that a dim can be split."""

import torch

from corpus.registry import PRODUCT, REDUCED, fault


@fault(
    "sharding", "Tensor a, Tensor b, Tensor bias", tensors=PRODUCT | {"bias": "T[N]"}, shardable="K"
)
def adds_a_bias_for_each_shard(a, b, bias):
    return a @ b + bias


@fault("sharding", tensors={"x, result": "T[...]"}, require="x.dim() > 0", shardable="...")
def normalises_along_a_split_dim(x):
    return x.softmax(-1)


@fault("sharding", tensors=REDUCED, shardable="D")
def is_a_mean_and_no_sum(x):
    return x.sum(1) / max(x.shape[1], 1)


@fault("sharding", tags="pointwise")
def depends_on_the_row_number(x):
    return x + torch.arange(len(x), device=x.device)[:, None]


@fault("sharding", shardable="N")
def fails_on_an_empty_shard(x):
    return x + 0 * x[0]


@fault("sharding", "Tensor! x", returns="()", tensors={"x": "T[N, D]"}, shardable="N")
def writes_what_other_rows_hold(x):
    x.copy_(x.flip(0))
