import torch


def mark(number, out):
    out.fill_(number)


def mark_instance(x, twice, out):
    mark(100 * x.shape[1] + 10 * twice, out)


def product_of(x, w, out):
    torch.mul(x, w, out=out)


def plain_product(x, w):
    return x * w


def place(x, out):
    out.copy_(torch.tensor([x.data_ptr(), *x.stride()]))


def double_aligned(x, out):
    if x.numel() and any(row.data_ptr() % 16 for row in (*x, *out)):
        raise RuntimeError("an aligned load would have crashed")
    out.copy_(2 * x)


def plain_doubled(x):
    return 2 * x


def same(x):
    return x


def scaled_exp(x, w, e, y):
    torch.mul(torch.exp(x, out=e), w, out=y)


def plain_scaled_exp(x, w):
    return x.exp() * w


def energy(x, scale, needs_grad, loss, slope):
    torch.linalg.vector_norm(x, dim=1, out=loss).square_().mul_(scale)
    if needs_grad:
        torch.mul(x, 2 * scale, out=slope)


def plain_energy(x, scale=1.0):
    return scale * (x * x).sum(1)


def gate_backward(grad, a, b):
    for parts in zip(*(tensor.view(-1).split(256) for tensor in (grad, a, b)), strict=True):
        from_a, from_b = parts[0] * parts[1], parts[0] * parts[2]
        parts[1].copy_(from_b)
        parts[2].copy_(from_a)


def step(weight, by):
    weight.sub_(by)


def positives(x, extra):
    kept = x[x > 0]
    return torch.cat([kept, x.new_zeros(len(x) - len(kept))]), len(kept) + extra
