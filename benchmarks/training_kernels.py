"""Kernels that work a few rows at a time, and so need no temporary of an activation's size."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

_ROWS = 8


def _parts(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(tensor.flatten(0, -2).split(_ROWS) for tensor in tensors), strict=True)


def swiglu(a: Tensor, b: Tensor, out: Tensor) -> None:
    for x, y, result in _parts(a, b, out):
        result.copy_(torch.nn.functional.silu(x) * y)


def swiglu_backward(grad: Tensor, a: Tensor, b: Tensor) -> None:
    for g, x, y in _parts(grad, a, b):
        sigmoid = x.sigmoid()
        of_x, of_y = g * y * sigmoid * (1 + x * (1 - sigmoid)), g * x * sigmoid
        x.copy_(of_x)
        y.copy_(of_y)


def rms_norm(x: Tensor, w: Tensor, y: Tensor, rstd: Tensor) -> None:
    for rows, result, scale in _parts(x, y, rstd):
        scale.copy_(rows.square().mean(-1, keepdim=True).add(1e-6).rsqrt())
        result.copy_(rows * scale * w)


def rms_norm_backward(grad: Tensor, x: Tensor, w: Tensor, rstd: Tensor, dw: Tensor) -> None:
    for g, rows, scale in _parts(grad, x, rstd):
        unit, scaled = rows * scale, g * w
        dw += (g * unit).sum(0)
        g.copy_(scale * (scaled - unit * (scaled * unit).mean(-1, keepdim=True)))


def cross_entropy(logits: Tensor, target: Tensor, loss: Tensor, dlogits: Tensor | None) -> None:
    """`dlogits` may be `logits` itself."""
    for start in range(0, len(logits), _ROWS):
        rows = slice(start, start + _ROWS)
        logs, wanted = logits[rows].log_softmax(-1), target[rows, None]
        loss -= logs.gather(1, wanted).sum() / len(logits)
        if dlogits is not None:
            dlogits[rows] = logs.exp().scatter_(1, wanted, -1.0, reduce="add") / len(logits)
