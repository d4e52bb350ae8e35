"""Faults that an excuse for rounding, ties or guesses could hide."""

import torch
from torch.nn import functional

from corpus.registry import PAIR, fault


def masked(x):
    return x.masked_fill(torch.ones_like(x).triu(1).bool(), -1e9)


@fault("reference", "Tensor x, float scale", reference=lambda x, scale: masked(x * scale))
def forgets_a_scale_beside_a_huge_mask(x, scale):
    return masked(x)


@fault(
    "reference", "Tensor x, Tensor y", tensors=PAIR, dtypes=["int32", "int64"], reference=torch.add
)
def subtracts_integers(x, y):
    return x - y


@fault(
    "reference",
    "Tensor x, SymInt n",
    tensors={"x": "T[()]", "result": "T[n]"},
    reference=lambda x, n: x + torch.arange(n, device=x.device),
)
def counts_only_to_32(x, n):
    return x + torch.arange(n, device=x.device) % 32


@fault(
    "runs",
    "Tensor x, Tensor w",
    tensors={"x, result": "T[N]", "w": "W[N]"},
    dtypes={"T, W": ["float32", "bfloat16"]},
)
def promotes_to_the_weights_dtype(x, w):
    return x * w


@fault(
    "runs",
    "Tensor x, ScalarType? dtype=None",
    tensors={"x": "T[N]", "result": "(T if dtype is None else dtype)[N]"},
)
def ignores_a_dtype(x, dtype):
    return -x


@fault(
    "reference",
    tensors={"x": "T[N]", "result": "T[dynamic(N)]"},
    test={"values": {"x": [0.5, 1.5, 2.5]}},
    reference=torch.unique,
)
def merges_only_neighbours(x):
    return x.unique_consecutive().sort().values


@fault("reference", test={"values": {"x": [0.5, 1.5, 2.5, 0.2]}}, reference=torch.round)
def rounds_a_half_up(x):
    return (x + 0.5).floor()


@fault("reference", tags="nondeterministic_seeded", reference=lambda x: functional.dropout(x.abs()))
def tosses_one_coin_for_all(x):
    return x.abs() * 2 * (torch.rand((), device=x.device) > 0.5)


@fault(
    "tangent",
    derivatives={"x": "grad"},
    tangents={"result": "x_t if D < 32 else x_t * (0 * x / (0 * x))"},
)
def has_a_nan_tangent_on_long_rows(x):
    return x.clone()
