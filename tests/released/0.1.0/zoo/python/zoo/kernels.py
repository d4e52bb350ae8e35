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
    return x + torch.rand(x.shape, generator=generator)


def same(x):
    return x


# Under `abi: stable`, these stand in for C++ kernels that use more of ATen than it has.


def two(x, w, b, first, second):
    first.copy_(x * (1 if w is None else w) + (0 if b is None else b))
    second += x.sum(1)


def fused_add_rms_norm(x, residual, weight, eps):
    residual += x
    x.copy_(torch.rms_norm(residual, weight.shape, weight, eps))


def keywords(x, a, *, lambda_, new, on):
    return x * (a * lambda_ * new) + on


def first_row(x):
    return x[0]


def wait_for_flag(flag):
    raise NotImplementedError


def first(*tensors):
    return tensors[0].clone()
