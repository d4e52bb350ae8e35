"""kernels.h again, for `abi: python`."""

import torch


def segment(src, index, dim, out, size, mode, text):
    assert out is None and text == "x" and dim >= 0
    result = src.new_zeros(*src.shape[:dim], size, *src.shape[dim + 1 :])
    spread = index.view(-1, *[1] * (src.dim() - dim - 1)).expand_as(src)
    return 0, result.scatter_reduce(dim, spread, src, "sum" if mode == "kSum" else "amax")


def running_sum(out, x, inner, length):
    if x.numel():
        out.copy_(x.view(-1, length, inner).cumsum(1).view_as(x))


def axes_seen(x, dims, other, out):
    dims = [*dims, *([] if other is None else [other])]
    assert all(dim >= 0 for dim in dims)
    seen = 0 if dims else x.numel()
    for dim in dims:
        seen = 10 * seen + x.size(dim)
    out.copy_(x + seen)


def quantize(q, scales, x, workspace, count, groups, group, size):
    assert size == x.itemsize and workspace.tolist() == [2**60 + 1] * count
    workspace += 1
    in_memory = scales.t().view(groups, len(x))
    assert in_memory.is_contiguous()
    in_memory.copy_(10 * torch.arange(len(x)) + torch.arange(groups)[:, None])
    q.copy_(torch.where(x > 0, 1, -1))


def nothing():
    pass


def count_in_memory(x, y):
    x.t().view(-1).copy_(y.t().view(-1) + torch.arange(x.numel()))
    return x.contiguous()


def step(params, grads, rates, sums):
    for item, (param, grad) in enumerate(zip(params, grads, strict=True)):
        param -= (rates[item] if rates else 1) * grad
        sums[item] += grad.unsqueeze(0).flatten(0, -2).double().sum(0)


def halves(xs, wrong):
    return [x[: len(x) // 2 + (wrong == 1)] for x in xs][: -1 if wrong == 2 else None]


def several(x, count):
    return [torch.full_like(x, i) for i in range(count)]


def lists(pair, rest, again, twice, scale, is_long, positive):
    return [pair[1], rest[-1], again[0], twice, int(scale), int(is_long), positive or -1]


def head(x, count):
    return x[: (x > 0).cumprod(0).sum() if count is None else count]


def or_nine(number):
    return 9.0 if number is None else float(number)


def total(number):
    return number


def widest(number, _unsigned, _short):
    return int(number)


def gate(out, x, w, width):
    out.copy_(x[:, :width] * x[:, width:] * w[:, None])


def digits(a, b, shape):
    shape[0] += 1
    return 100 * a + 10 * b + shape[0]


def add_ranks(outs, xs):
    for out, x in zip(outs, xs, strict=True):
        out += x.dim()
