import ctypes
import threading

import torch
from torch.nn import functional


def rms_norm(x, weight, eps):
    return functional.rms_norm(x, weight.shape, weight, eps)


def plain_rms_norm(x, weight, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def raw(x):
    return torch.from_numpy(-x.detach().numpy()).contiguous()


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos()


class WrongSlope(Sine):
    @staticmethod
    def backward(ctx, grad):
        return grad


class WrongShape(Sine):
    @staticmethod
    def backward(ctx, grad):
        return grad.sum(0)


class ForwardOnly(Sine):
    @staticmethod
    def backward(ctx, grad):
        raise RuntimeError("this kernel doesn't support a backward pass")


class WrongSlopeInPlace(WrongSlope):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.sin_()


def raw_(x):
    x.data.neg_()


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.data.neg_().clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.neg_()


def scaled(x, scale):
    return x * scale.detach()


def picky(x):
    assert x.is_contiguous() or x.stride(0) == 1, "x must be contiguous"
    assert x.numel(), "x is empty"
    return x.as_strided(x.shape, (x.shape[1], 1)).clone()


def largest(x, *, width, dim):
    assert width == x.shape[1]
    return dim, x.cummax(dim).values


def crash(x):
    return ctypes.string_at(0) if x.shape[1] == 0 else -x


def hang(x):
    threading.Event().wait()


def product(a, b, negates, pad, mode, bias):
    return (-a if negates else a) @ b + (0 if bias is None else bias)


def prefix(x, lengths, count):
    return ctypes.string_at(0) if max(*lengths, count) > len(x) else x[:count].sum()


def copies_first(x):
    return -x.contiguous()
