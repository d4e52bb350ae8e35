"""Right ops of the kinds that language models use."""

import torch
from torch.nn import functional

from corpus.awkward import widened
from corpus.registry import PAIR, REDUCED, right
from corpus.wrong_corners import FLOAT8, to_float8
from corpus.wrong_serving import (
    CACHED,
    LENGTHS,
    LOGITS,
    TARGETS,
    VARLEN,
    is_used,
    plus_position,
    positions,
    sum_of_used,
    summed_in_order,
)

NORMED = {"x, result": "T[N, D]", "weight": "T[D]"}


def inverse_rms(x, eps):
    return (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def rms_norm(x, weight, eps):
    return x * inverse_rms(x, eps) * weight


CENTRED = "grad - grad.mean(1, keepdim=True)"
SPREAD = "(x.var(1, correction=0, keepdim=True) + 1e-6).rsqrt()"
R = "(x.square().mean(-1, keepdim=True) + eps).rsqrt()"


@right(
    "Tensor x, Tensor weight, float eps=1e-6",
    tensors=NORMED,
    dtypes=["float32"],
    require="eps > 0",
    batchable=["N"],
    derivatives={
        "x": f"{R} * (grad * weight - x * {R} ** 2 * (grad * weight * x).mean(-1, keepdim=True))",
        "weight": f"(grad * x * {R}).sum(0)",
    },
    reference=rms_norm,
)
def rms_norm_in_float32(x, weight, eps):
    return rms_norm(x, weight, eps)


@right(
    "Tensor x, Tensor weight, float eps=1e-5",
    tensors=NORMED,
    dtypes=["float32", "float16"],
    require="eps > 0 and D > 0",
    existing=True,
    reference=lambda x, weight, eps: functional.layer_norm(x, weight.shape, weight, eps=eps),
)
def layer_norm_by_hand(x, weight, eps):
    centred = widened(x) - widened(x).mean(-1, keepdim=True)
    return rms_norm(centred, weight, eps).to(x.dtype)


@right(
    "Tensor logits, Tensor target, float smoothing=0.0",
    tensors=LOGITS,
    require="0 <= smoothing <= 1 and V > 0",
    test=TARGETS,
    existing=True,
    reference=lambda x, target, s: functional.cross_entropy(
        x, target, reduction="sum", label_smoothing=s
    ),
)
def cross_entropy_with_smoothing(logits, target, smoothing):
    logits, target = logits[target >= 0], target[target >= 0]
    total, picked = logits.logsumexp(1), logits.gather(1, target[:, None])[:, 0]
    loss = total - (1 - smoothing) * picked
    return (loss - smoothing * logits.mean(1) if smoothing else loss).sum()


@right(
    "Tensor cache, Tensor lengths",
    tensors=CACHED,
    test=LENGTHS,
    batchable=["B"],
    reference=lambda cache, lengths: (cache * is_used(cache, lengths)).sum(1),
)
def skips_the_slots_that_its_reference_multiplies_by_zero(cache, lengths):
    return sum_of_used(cache, lengths)


@right(**VARLEN)
def has_a_grid_just_as_long_as_the_longest(x, starts, most):
    return plus_position(x, starts, most) * (positions(x, starts, most) < most)[:, None]


@right(
    "Tensor x, Tensor experts",
    tensors={"x, result": "T[N, E]", "experts": "int64[N, K]"},
    require="K <= E",
    test={"values": {"experts": "distinct(range(E), dim=-1)"}},
    reference=lambda x, experts: x.scatter_add(1, experts, x.gather(1, experts)),
)
def relies_on_distinct_experts(x, experts):
    return x.scatter(1, experts, 2 * x.gather(1, experts))


@right(tensors=REDUCED, batchable=["N"], test={"batch_invariant": True}, strided=["x"])
def sums_each_row_in_one_order(x):
    return summed_in_order(x)


@right(
    "Tensor! cache, Tensor slots, Tensor rows",
    returns="()",
    tensors={"cache": "T[S, D]", "slots": "int64[N]", "rows": "T[N, D]"},
    require="N <= S",
    test={"values": {"slots": "distinct(range(S)) | -1"}},
)
def writes_to_a_cache(cache, slots, rows):
    cache[slots[slots >= 0]] = rows[slots >= 0]


@right(
    "Tensor x, float temperature=1.0", require="D > 0", reference=lambda x, t: (x / t).softmax(1)
)
def refuses_what_it_was_not_written_for(x, temperature):
    if temperature <= 0 or not x.isfinite().all():
        raise ValueError("not a temperature, or not logits")
    return (x / temperature).softmax(1)


@right(strided=["x"], reference=torch.neg)
def refuses_offsets_past_32_bits(x):
    if sum(stride * (size - 1) for stride, size in zip(x.stride(), x.shape, strict=True)) >= 2**31:
        raise ValueError("too large")
    return -x


@right(test={"most": {"N": 3, "D": 40}}, reference=torch.neg)
def is_too_slow_for_large_inputs(x):
    assert len(x) <= 6 and x.shape[1] <= 40  # vmap and the rounding model may add a few rows
    return -x


@right(
    tensors={"x": "T[N, D]", "result": "float8_e4m3fn[N, D]"},
    dtypes=["float32", "float16"],
    reference=lambda x: (x.float() / 3).clamp(-448, 448).to(torch.float8_e4m3fn),
)
def saturates_float8(x):
    return (x.float() * (1 / 3)).clamp(-448, 448).to(torch.float8_e4m3fn)


@right(derivatives={"x": "grad * (x >= 0)"}, reference=torch.relu)
def has_another_gradient_at_its_kink(x):
    return x.relu()


@right(
    tensors={"x, result": "T[N, D]"},
    dtypes=["float32"],
    require="D > 0",
    derivatives={"x": f"({CENTRED} - result * (grad * result).mean(1, keepdim=True)) * {SPREAD}"},
    test={"sizes": {"D": [2]}},
    reference=lambda x: functional.layer_norm(x.double(), x.shape[1:], eps=1e-6).float(),
)
def layer_norm_of_pairs(x):
    return functional.layer_norm(x, x.shape[1:], eps=1e-6)


@right("Tensor x, Tensor y", tensors=PAIR, reference=lambda x, y: 0.25 * x + 0.75 * y)
def interpolates_by_a_difference(x, y):
    return x + 0.75 * (y - x)


def routed_by_a_sort(x, k):
    return [part[:, :k] for part in x.softmax(1).sort(stable=True, descending=True)]


@right(
    "Tensor x, int k",
    returns="(Tensor weights, Tensor experts)",
    tensors={"x": "T[N, E]", "weights": "T[N, k]", "experts": "int64[N, k]"},
    require="0 < k <= E",
    existing=True,
    reference=routed_by_a_sort,
)
def routes_to_the_top_k(x, k):
    return x.softmax(1).topk(k)


@right(
    "Tensor logits, Tensor target",
    tensors=LOGITS,
    require="V > 0",
    test={"values": {"target": "range(V)"}},
    reference=lambda x, target: (x.logsumexp(1) - x.gather(1, target[:, None])[:, 0]).sum(),
)
def cross_entropy_by_torch(logits, target):
    return functional.cross_entropy(logits, target, reduction="sum")


TABLE = {
    "tensors": {"table": "T[S, D]", "index": "int64[N]", "result": "T[N, D]"},
    "test": {"values": {"index": "range(S)"}},
}


@right("Tensor table, Tensor index", require="S <= 5000", **TABLE)
def takes_only_a_small_table(table, index):
    return table[index]


@right("Tensor table, Tensor index", **TABLE)
def copies_its_whole_table(table, index):
    return torch.as_tensor(table.detach().cpu().numpy().copy()[index.cpu().numpy()]).to(
        table.device
    )


@right(
    "Tensor x, int k",
    tensors={"x": "T[N, E]", "result": "T[N, k]"},
    require="0 < k <= E",
    existing=True,
    reference=lambda x, k: x.sort(descending=True).values[:, :k].softmax(1),
    test={"values": {"x": "between(-3, 3)", "k": [1, 2]}},
)
def renormalises_its_top_k(x, k):
    weights = x.softmax(1).topk(k).values
    return weights / weights.sum(1, keepdim=True)


@right(tensors=FLOAT8, reference=lambda x: to_float8(x * 0.3))
def scales_for_float8_in_bfloat16(x):
    return to_float8(x.bfloat16() * 0.3)
