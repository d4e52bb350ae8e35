"""Each op in plain torch. Some are also its `reference`."""

import torch


def scale_(x, w):
    return x.mul_(w)


def exp_(x):
    x.exp_()


def add_and_scale(w, x, total):
    new = total + x
    total.copy_(new)
    return x.copy_(new * w), new * new


def square_into(x, *, out):
    return out.copy_(x * x)


def square_(x, w=None):
    old = x.clone()
    x.copy_(old * old + (0 if w is None else w))
    return old**3


def remember(x, last):
    result = x * last.detach().clone()
    last.copy_(x.detach())
    return result


def scale_all(xs, w):
    return [x * w for x in xs]


def squares(xs, w):
    return sum((x * x for x in xs if x is not None), w.clone())


def negate(xs):
    return [None if x is None else -x for x in xs]


def step(params, updates, rate):
    for param, update in zip(params, updates, strict=True):
        param.copy_(param.clone() * rate + update)


def sums(xs):
    return [x.sum() for x in xs]


def spread(x, count):
    return x.repeat(count, 1)


def gather(rows):
    return rows.sum(0)


def wave(x, w, *, shift=0.0):
    return torch.sin(x * w + shift)


def wave_(x, w):
    return x.copy_(wave(x.clone(), w))


def cube(x, w):
    return x**3 * w


def both(x, y):
    return x * y, x * x


def mix_(x, ys):
    old = x.clone()
    for y in ys:
        x.add_(y)
        y.copy_(y.clone() * old)
    return old * old


def norm(x, weight, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def norm_(x, weight):
    return x.copy_(norm(x.clone(), weight))
