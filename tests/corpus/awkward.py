"""Right ops that a naive check would fail."""

import math

import torch
from torch.nn import functional

from corpus.registry import FLOATS, PAIR, PRODUCT, REDUCED, right

INDEXED = {"x": "T[N, D]", "result": "int64[N, D]"}
MAXIMUM = {"x": "grad.unsqueeze(1) * (x == result.unsqueeze(1))"}


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def summed_in_turn(x):
    """As a plain loop does, which torch's own sums don't."""
    terms = widened(x).detach().cpu().numpy()
    return torch.as_tensor(terms.cumsum(-1)[..., -1:].sum(-1)).to(x.device, x.dtype)


@right(
    tensors=REDUCED,
    dtypes=FLOATS,
    test={"sizes": {"D": [50_000]}},
    derivatives={"x": "grad.unsqueeze(1).expand_as(x)"},
    reference=lambda x: x.sum(1),
)
def long_sum(x):
    return summed_in_turn(x)


@right(
    tensors={"x": "T[N, D]", "result": "T[()]"},
    test={"values": {"x": "between(1, 2)"}, "sizes": {"N": [300], "D": [300]}},
    reference=torch.sum,
)
def long_sum_of_positives(x):
    return summed_in_turn(x.flatten())


@right("Tensor x, Tensor y", tensors=PAIR, dtypes=FLOATS, reference=lambda x, y: (x - y) * (x + y))
def difference_of_squares(x, y):
    return x * x - y * y


@right(
    tensors=REDUCED,
    require="D > 0",
    test={"values": {"x": "between(100, 101)"}},
    derivatives={"x": "grad.unsqueeze(1) * 2 * (x - x.mean(1, keepdim=True)) / D"},
    reference=lambda x: x.var(1, correction=0),
)
def variance_far_from_zero(x):
    return (x - x.mean(1, keepdim=True)).square().mean(1)


@right(dtypes=FLOATS, reference=lambda x: 2 * (x / 2).sin().square())
def one_minus_cosine(x):
    return 1 - x.cos()


@right(tensors=REDUCED, dtypes=["float32"], require="D == 64", derivatives=MAXIMUM)
def float32_maximum_of_64(x):
    return x.amax(1)


@right(
    tensors=REDUCED, require="D > 0", derivatives=MAXIMUM, batchable=["N"],
    reference=lambda x: x.max(1).values,
)  # fmt: skip
def row_maximum(x):
    return x.amax(1)


@right(
    tensors={"x": "T[N, D]", "result": "int64[N]"},
    dtypes=FLOATS,
    require="D > 0",
    reference=lambda x: x.argmax(1),
)
def last_argmax(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


@right(tensors=INDEXED, dtypes=FLOATS, reference=lambda x: x.argsort(dim=1, stable=True))
def unstable_argsort(x):
    return x.argsort(dim=1, descending=True, stable=True).flip(1)


@right(
    dtypes=["float32"],
    require="D >= 200",
    derivatives={"x": "grad.gather(1, x.argsort(1).argsort(1))"},
    reference=lambda x: x.sort(1).values,
)
def float32_sort(x):
    return x.sort(1, descending=True).values.flip(1)


@right("Tensor x, int k", tensors={"x": "T[N, D]", "result": "T[N]"}, require="D > 0")
def kth_value_with_no_stated_range(x, k):
    return x.kthvalue(k, 1).values


@right(derivatives={"x": "grad / x"}, tangents={"result": "x_t / x"}, reference=torch.log)
def logarithm(x):
    return x.log2() * math.log(2)


@right(derivatives={"x": "grad / (x * x - 1).sqrt()"}, reference=torch.acosh)
def area_cosine(x):
    return (x + (x * x - 1).sqrt()).log()


@right(
    test={"values": {"x": "between(5.0001, 5.01)"}},
    derivatives={"x": "grad / (x - 5)"},
    reference=lambda x: (x - 5).log(),
)
def logarithm_near_its_pole(x):
    return (x - 5).log()


@right(
    dtypes=FLOATS,
    require="D > 0",
    derivatives={"x": "grad - result.exp() * grad.sum(1, keepdim=True)"},
    reference=lambda x: x.log_softmax(1),
)
def log_softmax(x):
    return (widened(x) - widened(x).logsumexp(1, keepdim=True)).to(x.dtype)


@right(
    "Tensor x, Tensor y",
    tensors=PAIR,
    derivatives={"x": "grad / (x - y)", "y": "grad / (y - x)"},
    reference=lambda x, y: (x - y).square().log() / 2,
)
def logarithm_of_a_gap(x, y):
    return (x - y).abs().log()


@right(dtypes=["float16", "bfloat16"], reference=functional.gelu)
def gelu_in_half_arithmetic(x):
    return 0.5 * x * (1 + (x * 0.5**0.5).erf())


@right(
    "Tensor a, Tensor b",
    tensors=PRODUCT,
    dtypes=["float16", "bfloat16"],
    autocast="lower_precision",
    derivatives={"a": "grad @ b.t()", "b": "a.t() @ grad"},
    reference=lambda a, b: (a.double() @ b.double()).to(a.dtype),
)
def half_product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def plain_rms_norm(x, weight, eps):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x) * weight


@right(
    "Tensor x, Tensor weight, float eps=1e-6",
    tensors={"x, result": "T[*B, D]", "weight": "T[D]"},
    dtypes=FLOATS,
    reference=plain_rms_norm,
)
def rms_norm_against_a_float32_reference(x, weight, eps):
    return functional.rms_norm(widened(x), weight.shape, widened(weight), eps).to(x.dtype)


@right(
    "Tensor q, Tensor k, Tensor v",
    tensors={"q, result": "T[L, D]", "k, v": "T[S, D]"},
    dtypes=["bfloat16"],
    require="S > 0 and D > 0",
    reference=lambda q, k, v: ((q.double() @ k.double().T).softmax(1) @ v.double()).to(q.dtype),
)
def attention_with_rounded_probabilities(q, k, v):
    return ((q.float() @ k.float().T).softmax(1).to(q.dtype).float() @ v.float()).to(q.dtype)


@right(dtypes=["float32"], derivatives={"x": "grad * x.sigmoid()"}, reference=functional.softplus)
def softplus_without_a_threshold(x):
    return x.relu() + (-x.abs()).exp().log1p()


@right(derivatives={"x": "grad * x.cos()"})
def sine_with_float32_inside(x):
    return x.float().sin().to(x.dtype)


@right(
    "Tensor x, float scale",
    tensors={"x": "T[N, D]", "result": "int8[N, D]"},
    dtypes=["float32", "float16"],
    reference=lambda x, scale: (x.float() / scale * 20).round().clamp(-128, 127).to(torch.int8),
)
def quantise_by_a_reciprocal(x, scale):
    return (x.float() * (20 / scale)).round().clamp(-128, 127).to(torch.int8)


@right(
    "Tensor x, float limit",
    dtypes=FLOATS,
    derivatives={"x": "grad * (x > limit)"},
    reference=lambda x, limit: x * (x > limit),
)
def threshold(x, limit):
    return x * (x.double() > limit)


@right(derivatives={"x": "grad * 0"}, reference=lambda x: (x * 10).floor())
def staircase(x):
    return (x.double() / 0.1).floor().to(x.dtype)


@right(derivatives={"x": "grad * (x * 300).cos() * 300"}, reference=lambda x: (x * 300).sin())
def fast_wave(x):
    return (x * 3 * 100).sin()


@right(
    "Tensor x, float p=0.5",
    tags="nondeterministic_seeded",
    strided=["x"],
    require="0 <= p < 1",
    test={"values": {"x": "between(0.1, 1)"}},  # the formula can't tell a zero that was kept
    derivatives={"x": "grad * (result != 0) / (1 - p)"},
    reference=functional.dropout,
)
def dropout_with_draws_of_its_own(x, p):
    return (x * (torch.rand_like(x) > p) / (1 - p)).contiguous()


@right(
    "Tensor x, Generator? generator=None",
    derivatives={"x": "grad * result / x"},
    test={"values": {"x": "between(0.1, 1)"}},
)
def noisy_scale(x, generator):
    return x * torch.rand(x.shape, generator=generator, dtype=x.dtype, device=x.device)


@right(
    "Tensor x, Tensor index",
    tensors={"x": "T[K, D]", "index": "int64[K]", "result": "T[7, D]"},
    test={"values": {"index": "range(7)"}},
    derivatives={"x": "grad.index_select(0, index)"},
    reference=lambda x, index: x.new_zeros(7, x.shape[1]).index_add(0, index, x),
)
def sum_in_a_changing_order(x, index):
    order = torch.randperm(len(x), generator=ORDERS).to(x.device)
    return x.new_zeros(7, x.shape[1]).index_add(0, index[order], x[order])


ORDERS = torch.Generator().manual_seed(0)


@right(
    "Tensor x, Tensor scale",
    tensors={"x": "float8_e4m3fn[N, D]", "scale": "T[N]", "result": "T[N, D]"},
    reference=lambda x, scale: x.to(scale.dtype) * scale[:, None],
)
def dequantise_float8(x, scale):
    return (x.double() * scale[:, None]).to(scale.dtype)


@right(
    derivatives={"x": "grad"},
    test={"waive": {"grad": "straight-through on purpose"}},
    reference=lambda x: x.sign(),
)
def straight_through(x):
    return x.sign()


@right(
    "Tensor x, bool is_causal=False",
    reference=lambda x, c: x.masked_fill(torch.ones_like(x).triu(1).bool() & c, -math.inf),
)
def mask_with_infinities(x, is_causal):
    return x.tril() + torch.full_like(x, -math.inf).triu(1) if is_causal else x.clone()


@right(
    dtypes=["complex64", "complex128"],
    derivatives={"x": "grad * result.conj()"},
    tangents={"result": "x_t * result"},
    reference=torch.exp,
)
def complex_exponential(x):
    return torch.polar(x.real.exp(), x.imag)


@right(
    "Tensor! x, Tensor! mean, Tensor g, float beta=0.999",
    returns="()",
    tensors={"x, mean, g": "T[N]"},
    reference=lambda x, mean, g, beta: x.sub_(mean.lerp_(g, 1 - beta)),
)
def optimizer_step(x, mean, g, beta):
    beta = x.new_tensor(beta)
    x -= mean.mul_(beta).add_((1 - beta) * g)
