"""The peak memory of a training step, beside the same kernels under an autograd.Function.

The peers write over their tensors with no check, as tuned libraries do.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import training_kernels as kernels
from benchmarks.projects import build_and_import
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.memory import peak_bytes

_BATCH, _NARROW, _WIDE = (8, 256), 8, 1024
_ACTIVATION = _BATCH[0] * _BATCH[1] * _WIDE * 4  # bytes
_SPEC = """
namespace: bench_training
abi: python
ops:
  - func: swiglu(Tensor a, Tensor b) -> Tensor out
    dispatch: {CPU: "benchmarks.training_kernels:swiglu"}
    structured: true
    tensors:
      a, b, out: T[*B, D]
    derivatives:
      a, b: _swiglu_backward_(grad, reuse(a), reuse(b))

  - func: _swiglu_backward_(Tensor grad, Tensor(a!) a, Tensor(b!) b) -> (Tensor(a!), Tensor(b!))
    dispatch: {CPU: "benchmarks.training_kernels:swiglu_backward"}
    tensors:
      grad, a, b: T[*B, D]

  - func: rms_norm(Tensor x, Tensor w) -> (Tensor y, Tensor rstd)
    dispatch: {CPU: "benchmarks.training_kernels:rms_norm"}
    structured: true
    saved: [rstd]
    tensors:
      x, y: T[*B, D]
      w: T[D]
      rstd: T[*B, 1]
    derivatives:
      x, w: _rms_norm_backward_(reuse(grad), x, w, rstd)

  - func: _rms_norm_backward_(Tensor(a!) grad, Tensor x, Tensor w, Tensor rstd)
      -> (Tensor(a!), Tensor dw)
    dispatch: {CPU: "benchmarks.training_kernels:rms_norm_backward"}
    structured: true
    tensors:
      grad, x: T[*B, D]
      w: T[D]
      rstd: T[*B, 1]
      dw: zeros(T[D])

  - func: cross_entropy(Tensor logits, Tensor target) -> (Tensor loss, Tensor? dlogits)
    dispatch: {CPU: "benchmarks.training_kernels:cross_entropy"}
    structured: true
    saved: [dlogits]
    tensors:
      logits: T[N, V]
      target: int64[N]
      loss: zeros(T[()])
      dlogits: like(logits) if needs_grad(logits) else None
    derivatives:
      logits: reuse(dlogits).mul_(grad)
"""


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        kernels.swiglu(a, b, out := torch.empty_like(a))
        ctx.save_for_backward(a, b)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        a, b = (tensor.detach() for tensor in ctx.saved_tensors)
        kernels.swiglu_backward(grad, a, b)
        return a, b


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor) -> Tensor:
        kernels.rms_norm(x, w, y := torch.empty_like(x), rstd := torch.empty_like(x[..., :1]))
        ctx.save_for_backward(x, w, rstd)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, w, rstd = ctx.saved_tensors
        kernels.rms_norm_backward(grad, x, w, rstd, dw := torch.zeros_like(w))
        return grad, dw


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor) -> Tensor:
        dlogits = logits.detach() if ctx.needs_input_grad[0] else None
        kernels.cross_entropy(logits, target, loss := logits.new_zeros(()), dlogits)
        ctx.save_for_backward(dlogits)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0].mul_(grad), None


def training(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ops.yaml").write_text(_SPEC)
        _compare(build_and_import(Path(scratch), "bench_training"))


def _compare(ours: Any) -> None:
    x, target = torch.randn(*_BATCH, _NARROW), torch.randint(_WIDE, _BATCH).flatten()
    gate, up, down = nn.Linear(_NARROW, _WIDE), nn.Linear(_NARROW, _WIDE), nn.Linear(_WIDE, _NARROW)
    weight = nn.Parameter(torch.randn(_WIDE))
    functional = nn.functional

    def swiglu(op: Callable[..., Tensor]) -> Any:
        return down(op(gate(x), up(x))).square().mean()

    def rms_norm(op: Callable[..., Tensor]) -> Any:
        return down(op(up(x), weight)).square().mean()

    def cross_entropy(op: Callable[..., Tensor]) -> Any:
        return op(up(x).flatten(0, 1), target)

    def plain_rms_norm(rows: Tensor, w: Tensor) -> Tensor:
        return functional.rms_norm(rows, [_WIDE], w, 1e-6)

    def gradient(model: Callable[..., Tensor], op: Callable[..., Tensor]) -> Tensor:
        return torch.autograd.grad(model(op), up.weight)[0]

    losses = (ours.cross_entropy, _CrossEntropy.apply, functional.cross_entropy)
    rows: dict[str, tuple[Callable[..., Any], tuple[Callable[..., Any], ...]]] = {
        "SwiGLU": (
            partial(gradient, swiglu),
            (ours.swiglu, _SwiGLU.apply, lambda a, b: functional.silu(a) * b),
        ),
        "RMSNorm": (partial(gradient, rms_norm), (ours.rms_norm, _RMSNorm.apply, plain_rms_norm)),
        "cross-entropy": (partial(gradient, cross_entropy), losses),
        "cross-entropy under `no_grad`": (torch.no_grad()(cross_entropy), losses),
    }
    columns = ("opgen", "`autograd.Function`", "opgen's extra", "plain torch")
    print_header("Peak memory of a step, in activations", "op", *columns)
    for title, (step, ops) in rows.items():
        torch.testing.assert_close(step(ops[0]), step(ops[2]))
        op, peer, plain = (peak_bytes(partial(step, one), "cpu") / _ACTIVATION for one in ops)
        print_row(title, *(f"{count:.2f}" for count in (op, peer, op - peer, plain)))
