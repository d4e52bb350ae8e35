import torch


def norm(x, weight, bias=None, *, eps=1e-6):
    scaled = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
    return scaled if bias is None else scaled + bias


def norm_backward(d, x, weight, eps):
    inverse = torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    unit, outer = x * inverse, d * weight
    d_x = inverse * (outer - unit * (outer * unit).mean(-1, keepdim=True))
    return d_x, (d * unit).sum_to_size(weight.shape), d.sum_to_size(weight.shape)


def gate_reference(x, y):
    return x.sin() * y


def gate(x, y, out):
    out.copy_(gate_reference(x, y))


def pair(x, y):
    return 2 * x, x + y


def accumulate(sums, x):
    return sums.add_(x.sum(0)), x.square()


def step(params, grads, rate):
    for param, grad in zip(params, grads, strict=True):
        param.sub_(grad, alpha=rate)
    return [grad.square().sum() for grad in grads]


def noise(x):
    return x + torch.rand(x.shape, dtype=x.dtype)


def positives(x):
    return x[x > 0]


def unruled(x):
    return x.flip(0), len(x)


def tiled_in_onnx(x, times):
    shape = [size * count for size, count in zip(x.shape, times, strict=True)]
    return torch.onnx.ops.symbolic("Tile", (x, torch.tensor(times)), dtype=x.dtype, shape=shape)


def tiled_samples():
    yield torch.randn(2, 3), [3, 2]


def twice(x):
    return torch.ops.parts.product(torch.ops.parts.product(x, x), x)


def twins(x):
    doubled = x * 2
    return doubled, doubled, x


def layouts(x):
    return x * 2, x * 3


def flagged(x, flag, pad, by):
    return x * sum(pad) * sum(by), not flag


def distinct_in_onnx(x, length=None):
    shape = x.shape if length is None else [length]
    return torch.onnx.ops.symbolic("Unique", (x,), dtype=x.dtype, shape=shape)
