from functools import cache

import torch


def arithmetic(x, n, s):
    return (x**n + s / (3 - x) + x.relu()).mean(1)


def once_backward(grad, x):
    return 2 * grad * x


def add_out(x, y, *, out):
    out.copy_(x + y)


def _scores(q, k, bias, scale):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = (q @ k.mT * scale).to(torch.promote_types(q.dtype, torch.float32))
    return scores if bias is None else scores + bias, scale


def attention(q, k, v, bias, scale):
    scores, _ = _scores(q, k, bias, scale)
    return scores.softmax(-1).to(q.dtype) @ v, scores.logsumexp(-1)


def attention_backward(d, q, k, v, bias, scale, lse):
    scores, scale = _scores(q, k, bias, scale)
    p = (scores - lse[..., None]).exp().to(q.dtype)
    d_p = d @ v.mT
    d_scores = p * (d_p - (p * d_p).sum(-1, keepdim=True)) * scale
    return d_scores @ k, d_scores.mT @ q, p.mT @ d


def gemm(a, b, out_dtype):
    return (a @ b).to(out_dtype or a.dtype)


def dtypes_seen(xs, *others):
    return " ".join(str(t.dtype).removeprefix("torch.") for t in (*xs, *others) if t is not None)


def positives(x):
    return x[x > 0]


def doubled(tensors):
    return [2 * tensor for tensor in tensors]


def noise(x, generator):
    return x * torch.rand(x.shape, generator=generator)


def same(x, *_others):
    return x


def first_row(x):
    return x[0]


def cube(x):
    return torch.from_numpy(x.numpy() ** 3) if x.dim() else x**3


def cube_backward(d, x, is_wanted):
    return 3 * d * x * x if is_wanted else None


# Under `abi: python`, these take the place of the C++ kernels.


def mul(x, y, a):
    assert x.is_contiguous() and y.is_contiguous() and x.shape == y.shape
    return x * y * a


def add_(x, y):
    x.data.add_(y.data)


def two(x, w, b, first, second):
    first.copy_(x * (1 if w is None else w) + (0 if b is None else b))
    second += x.sum(1)


def fused_add_rms_norm(x, residual, weight, eps):
    residual += x
    x.copy_(torch.rms_norm(residual, weight.shape, weight, eps))


def keywords(x, a, *, lambda_, new, on):
    return x * (a * lambda_ * new) + on


def describe(ints, floats, flags, text, tensors, dtype, layout, device, format):
    words = [text or "-", str(len(tensors)), "int8" if dtype == torch.int8 else "other"]
    words += ["on" if device else "-", "last" if format == torch.channels_last else "first"]
    return " ".join(words), 42, floats[-1] if floats else -1.0, flags[1], ints


def sevens(size, result, *, device):
    result.fill_(7)


def idle(*_arguments):
    pass


shaped = idle


def wait_for_flag(flag):
    flag.fill_(1)
    while flag.item() == 1:
        pass
    return True


def ranks(*tensors):
    return [tensor.dim() for tensor in tensors]


def doubled_into(x, out):
    return torch.mul(x, 2, out=out)


def narrow(n, byte):
    return n + (byte or 0)


def check_finite(x):
    if not x.isfinite().all():
        raise RuntimeError("not finite")


_zeros = cache(torch.zeros)


def kept(x, is_borrowed):
    return torch.from_numpy(x.numpy()) if is_borrowed else _zeros(x.shape)


def huge(x):
    return x.new_empty(1 << 58)


def last(xs):
    return xs[-1]
