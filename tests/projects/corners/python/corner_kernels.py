import torch


def first(xs, ys):
    return xs


def weigh(xs, w):
    return [x * w for x in xs]


def weigh_backward(gs, xs, w):
    return weigh(gs, w), sum((g * x).sum(0, True) for g, x in zip(gs, xs, strict=True))


def exp_into(x, out):
    return torch.exp(x, out=out)


def consume(x):
    return x.square_().clone()


def product(x, y, z):
    return x * y * z


def softmax(x):
    return x.softmax(0), x.logsumexp(0)


def unwritten(x):
    raise NotImplementedError("the derivative is not yet written")


def repeat(x, count):
    return x.repeat(count, 1)


def widen(x):
    return x


def turn(z, angle):
    return z * torch.polar(torch.ones_like(angle), angle)


def double(x):
    return 2 * x


@torch.no_grad()
def step_(p, g):
    p.sub_(g)


def second(unused, x):
    return x * x
