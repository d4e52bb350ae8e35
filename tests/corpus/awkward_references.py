"""Right ops whose reference is the less exact of the two, or gives another right answer."""

import torch
from torch.nn import functional

from corpus.registry import right


@right(dtypes=["float64"], reference=lambda x: functional.gelu(x, approximate="tanh"))
def gelu_with_a_ten_digit_constant(x):
    return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh())


def rotated(x, angles):
    return x * angles.cos().to(x.dtype) + x.flip(1) * angles.sin().to(x.dtype)


def frequencies(x):
    return 0.9 ** torch.arange(x.shape[1], device=x.device).float()


@right(
    "Tensor x, Tensor position",
    tensors={"x, result": "T[N, D]", "position": "int64[N]"},
    test={"values": {"position": "range(2048)"}},
    reference=lambda x, position: rotated(x, position.float()[:, None] * frequencies(x)),
)
def rotary_with_exact_angles(x, position):
    steps = torch.arange(x.shape[1], device=x.device, dtype=torch.float64)
    return rotated(x, position[:, None] * 0.9**steps)


@right(
    "Tensor x, SymInt k",
    returns="(Tensor values, Tensor indices)",
    tensors={"x": "T[N, D]", "values": "T[N, k]", "indices": "int64[N, k]"},
    dtypes=["float32", "int32"],
    require="0 < k <= D",
    reference=torch.topk,
)
def top_k_by_a_stable_sort(x, k):
    return [part[:, :k].contiguous() for part in x.sort(stable=True, descending=True)]
