"""kernels.h again, for `abi: python`; and the kernels that are Python under every target."""

import random

import numpy as np
import torch

_BUFFER = np.zeros(8, np.float32)


def bump(xs):
    for x in xs:
        x.add_(1)


def launch(x):
    """As Triton's interpreter does, it asks for the tensor's memory."""
    return x + x.untyped_storage().data_ptr() * 0


def borrowed(x):
    _BUFFER[: len(x)] = x.numpy()
    return torch.from_numpy(_BUFFER[: len(x)])


def borrowed_twice(x):
    array = x.numpy().copy()
    return torch.from_numpy(array), torch.from_numpy(array)


def negated(x, is_used):
    lazy = torch._neg_view(x.clone())
    return lazy.trunc() if is_used else lazy


def conjugated(x):
    return x.clone().conj()


def energy(x):
    return (x * x).sum()


def arrived(x, on_host):
    return x.clone(), on_host.clone()


def root(x):
    return x.clamp_min(0).sqrt()


def roots(xs):
    return [root(x) for x in xs]


def norm(x):
    return x.norm(dim=-1)


def widened(x, by):
    return x.float() * by


def flipped_root(x):
    return root(x).flip(0)


def summed_root(x):
    return root(x).sum()


def noisy(x):
    return x + torch.from_numpy(np.random.rand(len(x))).float()


def cube(x, _how):
    return x**3


def cube_backward(d, x, how):
    if how == "functional":
        return torch.autograd.functional.vjp(lambda x: x**3, x, d)[1]
    if how == "func":
        return torch.func.vjp(lambda x: x**3, x)[1](d)[0]
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        result = leaf.clone()
        result[...].mul_(leaf * leaf)  # which needs views to be tracked
        return torch.autograd.grad(result, leaf, d)[0]


def exp(x, out):
    torch.exp(x, out=out)


def with_slope(x):
    return x.exp(), x.exp()


def dropout(x, p, seed):
    if seed is None:
        return torch.nn.functional.dropout(x, p)
    generator = torch.Generator().manual_seed(seed)
    first, second = (torch.rand(x.shape, generator=generator) for _ in range(2))
    return x * (first + second > p)


def scaled(x, how):
    if how == "seeded":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(3)
            return x * torch.rand(x.shape)
    if how == "module":
        layer = torch.nn.Linear(len(x), len(x), bias=False, device="meta")
        return torch.func.functional_call(layer, {"weight": 2 * torch.eye(len(x))}, x)
    return x * {"numpy": np.random.rand, "python": random.random}[how]()


def attend(x, p):
    return torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=p)


def idle(_x, _bits, _out):
    pass


def first(x, _bits):
    return x


def maybe(_x, _is_wanted, seen, extra):
    seen.fill_(extra is not None)


def numbers(x, n, a, sizes, out):
    out.copy_(x + n + a + sum(sizes))


def ramp(n, out, *, device):
    torch.arange(n, out=out)
