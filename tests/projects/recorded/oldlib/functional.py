import functools
import itertools
import random

import torch


def linear(x, weight, bias=None):
    """Multiply by the weight.

    And add the bias.
    """
    return torch.nn.functional.linear(x, weight, bias)


def gate(x):
    return torch.mul(*x.chunk(2, -1))


def tile(x, copies, *, dtype=None):
    return x.repeat(copies, 1).to(dtype or x.dtype)


def join(a, b):
    return torch.cat([a, b])


def positives(x):
    return x[x > 0]


def segment_sums(x, offsets):
    return torch.stack([x[a:b].sum() for a, b in itertools.pairwise(offsets)])


def loss(logits, target, reduction="mean"):
    return torch.nn.functional.cross_entropy(logits, target, reduction="sum").to(logits.dtype)


def add_(x, y):
    return x.add_(y)


def step(params, grads, rate: float = 1):
    for param, grad in zip(params, grads, strict=True):
        param.sub_(grad, alpha=rate)


def softmax(x, with_sums=False):
    return x.softmax(-1), x.exp().sum(-1) if with_sums else None


def noisy(x):
    return x + torch.rand_like(x)


def shuffled(x):
    return x[random.sample(range(len(x)), len(x))]


def scaled(x, by):
    return x * by


class _Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + x

    @staticmethod
    def backward(ctx, grad):
        return grad + grad


doubled = _Doubled.apply


@torch.no_grad()
def decay_(weight):
    weight.mul_(0.9)


@functools.cache
def table(size):
    return torch.arange(size)


def apply(x, function):
    return function(x)


def unused(x):
    return x
