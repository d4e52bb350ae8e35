"""The Jacobians of the ops, as [..., output, input].

Near angle 0 the closed forms cancel, so series take over. Each side of a `where` is given a value
that is safe for it, or its NaN would reach the gradient.
"""

from math import factorial

import torch
from torch import Tensor

_TERMS = 9
# sin(a / 2) / a in powers of a^2, and atan(r) / r in powers of r^2.
_HALF_SINC = [(-1) ** k / (2 * 4**k * factorial(2 * k + 1)) for k in range(_TERMS)]
_ARCTAN = [(-1) ** k / (2 * k + 1) for k in range(_TERMS)]


def _series(coefficients: list[float], t: Tensor) -> tuple[Tensor, Tensor]:
    """A polynomial's value and slope."""
    value = slope = torch.zeros_like(t)
    for coefficient in reversed(coefficients):
        value, slope = value * t + coefficient, slope * t + value
    return value, slope


def _identity(like: Tensor) -> Tensor:
    return torch.eye(3, dtype=like.dtype, device=like.device)


def exp(x: Tensor) -> Tensor:
    v = x.unsqueeze(-1)
    square = v.mT @ v
    is_small = square < 1
    near, near_slope = _series(_HALF_SINC, square.where(is_small, 0))
    angle = square.where(~is_small, 1).sqrt()
    scale = near.where(is_small, (angle / 2).sin() / angle)
    bend = (2 * near_slope).where(is_small, ((angle / 2).cos() / 2 - scale) / angle**2)
    return torch.cat([scale * _identity(x) + bend * v * v.mT, -scale / 2 * v.mT], dim=-2)


def log(q: Tensor) -> Tensor:
    v, w = q[..., :3, None], q[..., 3:, None]
    square = v.mT @ v
    is_small = square < 0.01 * w**2
    safe_w = w.where(is_small, 1)
    near, near_slope = _series(_ARCTAN, square.where(is_small, 0) / safe_w**2)
    sine = square.where(~is_small, 1).sqrt()
    sign = torch.ones_like(w).where(w >= 0, -1)
    scale = (2 * near / safe_w).where(is_small, 2 * sign * sine.atan2(sign * w) / sine)
    along_w = -2 / (square + w**2)
    bend = (4 * near_slope / safe_w**3).where(is_small, (-w * along_w - scale) / sine**2)
    return torch.cat([scale * _identity(q) + bend * v * v.mT, along_w * v], dim=-1)


def act(q: Tensor, points: Tensor) -> Tensor:
    v, w, p = q[..., :3, None], q[..., 3:, None], points.unsqueeze(-1)
    axes = _identity(q).expand(*points.shape[:-1], 3, 3)
    turn = torch.linalg.cross(axes, p.expand_as(axes), dim=-2)  # the Jacobian of v x p
    along_v = w * turn + (v.mT @ p) * axes + v * p.mT - 2 * p * v.mT
    return 2 * torch.cat([along_v, turn @ v], dim=-1)
