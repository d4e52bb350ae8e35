from pathlib import Path

import torch

torch.ops.load_library(next(Path(__file__).parent.glob("_C*.so")))
gate, square = torch.ops.gated.gate, torch.ops.gated.square


@torch.library.register_fake("gated::gate")
def _(x):
    torch._check(x.dtype == torch.float32 and x.shape[-1] % 2 == 0)
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _backward(ctx, grad):
    first, second = ctx.saved_tensors[0].chunk(2, -1)
    return torch.cat([grad * second, grad * first], -1)


torch.library.register_autograd("gated::gate", _backward, setup_context=_save)
