import torch


def mul(x, y, a, result):
    torch.mul(x * a, y, out=result)


def scale_(x, a):
    x *= a


def sevens(size, result, *, device):
    result.fill_(7)


def huge(x):
    return x.new_empty(1 << 45)


def gemm_by_convolution(a, b):
    """cuDNN would use TF32 for this, unless told not to."""
    wide = torch.promote_types(a.dtype, torch.float32)
    a_wide, b_wide = (torch.nn.functional.pad(t.to(wide), (0, 64, 0, 64)) for t in (a, b))
    product = torch.conv2d(a_wide.T[None, :, :, None], b_wide.T[:, :, None, None])
    return product[0, : b.shape[1], : len(a), 0].T.to(a.dtype)


def noise(x, generator):
    return x + torch.rand(x.shape, generator=generator, device=x.device, dtype=x.dtype)
