"""Right ops that draw random numbers."""

import math

import torch

from corpus.registry import fault, right

SEEDED = {"tags": "nondeterministic_seeded"}


def dropped(x):
    return x.masked_fill(torch.rand_like(x) < 0.3, -math.inf)


@right(reference=dropped, **SEEDED)
def drops_to_minus_infinity(x):
    return x.masked_fill(torch.rand_like(x) > 0.7, -math.inf)


@fault("reference", reference=dropped, **SEEDED)
def drops_too_many_to_minus_infinity(x):
    return x.masked_fill(torch.rand_like(x) > 0.3, -math.inf)


@right(
    returns="(Tensor result, Tensor state)",
    tensors={"x, result": "T[N, D]", "state": "int64[2]"},
    test={"unchecked": ["state"]},
    reference=lambda x: (x + torch.rand_like(x), None),
    **SEEDED,
)
def returns_its_generators_state(x):
    return x + 1 - torch.rand_like(x), torch.tensor([id(x), 0], device=x.device)


def noise(x, seed):
    return torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)).to(x)


def with_noise(x, seed):
    return x + noise(x, seed)


@right("Tensor x, int seed", derivatives={"x": "grad"}, reference=with_noise)
def takes_a_seed(x, seed):
    return x + 1 - noise(x, seed)


@right("Tensor x, int philox_seed=0", reference=with_noise, **SEEDED)
def takes_a_seed_and_has_the_tag(x, philox_seed):
    return x + noise(x, philox_seed + 1000)


@fault("reference", "Tensor x, int seed", reference=with_noise)
def ignores_its_seed(x, seed):
    return x + noise(x, 0)
