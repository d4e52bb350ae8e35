import torch


def silu_and_mul(out, x):
    gate, value = x.unflatten(-1, (2, out.size(-1))).unbind(-2)
    out.copy_(torch.nn.functional.silu(gate) * value)


def quantize(x, q, scales, size, eps, *, low, high):
    groups = x.float().unflatten(1, (scales.size(1), size))
    assert scales.t().is_contiguous()
    scales.copy_(groups.abs().amax(2).clamp_min(eps) / high)
    q.copy_((groups / scales[..., None]).clamp(low, high).flatten(1))


def rotate(positions, query, key, head_size, cache, is_neox, *, half):
    cos, sin = cache[positions, None].unflatten(2, (2, half)).unbind(2)
    for tensor in (query, key) if key is not None else (query,):
        part = tensor.unflatten(1, (tensor.size(1) // head_size, head_size))[..., : 2 * half]
        a, b = (
            (part[..., :half], part[..., half:]) if is_neox else (part[..., ::2], part[..., 1::2])
        )
        rotated = a * cos - b * sin, b * cos + a * sin
        a.copy_(rotated[0])
        b.copy_(rotated[1])


def write_cache(key, value, key_cache, value_cache, slots, block_size):
    is_used = slots >= 0
    place = slots[is_used] // max(block_size, 1), slots[is_used] % max(block_size, 1)
    key_cache[place], value_cache[place] = key[is_used], value[is_used]


def attend(out, lse, q, k, v, q_starts, k_starts, count, scale):
    for index in range(count):
        rows, keys = (slice(*starts[index : index + 2]) for starts in (q_starts, k_starts))
        scores = torch.einsum("qhd,khd->hqk", q[rows], k[keys]) * scale
        out[rows] = torch.einsum("hqk,khd->qhd", scores.softmax(2), v[keys])
        lse[:, rows] = scores.logsumexp(2)


def adam(params, grads, means, squares, maxima, step, *, lr, eps):
    for index, (param, grad) in enumerate(zip(params, grads, strict=True)):
        mean, square = means[index].lerp_(grad, 0.1), squares[index].lerp_(grad * grad, 0.001)
        if maxima:
            square = maxima[index].clamp_min_(square)
        param -= lr * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + eps)
