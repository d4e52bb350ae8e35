"""kernels.h again, for `abi: python`."""

import torch


def product(out, x, y):
    torch.mul(x, y, out=out)


def scale(x, w):
    x.mul_(w)


def exp(x):
    x.exp_()


def add_and_scale(w, x, total, square):
    product(x, total.add_(x), w)
    product(square, total, total)


def square(x, w, cube):
    product(cube, x * x, x)
    x.square_().add_(0 if w is None else w)


def remember(x, last, out):
    product(out, x, last)
    last.copy_(x)


def scale_all(xs, w, outs):
    for x, out in zip(xs, outs, strict=True):
        product(out, x, w)


def squares(xs, w, out):
    out += sum(x * x for x in xs if x is not None)


def negate(xs, outs):
    for x, out in zip(xs, outs, strict=True):
        if x is not None:
            torch.neg(x, out=out)


def step(params, updates, rate):
    for param, update in zip(params, updates, strict=True):
        param.mul_(rate).add_(update)


def sums(xs, outs):
    for x, out in zip(xs, outs, strict=True):
        out += x.sum()


def spread(out, x):
    out.copy_(x)


def gather(rows, out):
    out += rows.sum(0)


def wave(x, w, out, *, shift):
    if shift < 0:
        raise RuntimeError("the kernel takes no negative shift")
    torch.mul(x, w, out=out).add_(shift).sin_()


def cube(x, w, out):
    product(out, x**3, w)


def cube_backward(grad, x, w, out):
    product(out, 3 * grad * x**2, w)


def both(x, y, first, second):
    product(first, x, y)
    second.set_(x * x)
