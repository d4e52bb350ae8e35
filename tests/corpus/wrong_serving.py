"""The faults that batches, padding and caches bring."""

import torch
from torch.nn import functional

from corpus.registry import PRODUCT, REDUCED, fault
from corpus.wrong_memory import with_one_more

CACHED = {"cache": "T[B, S, D]", "lengths": "int32[B]", "result": "T[B, D]"}
LENGTHS = {"values": {"lengths": "range(1, S + 1)"}}
PACKED = {"x, result": "T[N, D]", "starts": "int32[B + 1]"}
STARTS = {"values": {"starts": "offsets(N)", "most": "longest(starts)"}}
LOGITS = {"logits": "T[N, V]", "target": "int64[N]", "result": "T[()]"}
TARGETS = {"values": {"target": "range(V) | -100"}}


def is_used(cache, lengths):
    return (torch.arange(cache.shape[1], device=cache.device) < lengths[:, None])[..., None]


def sum_of_used(cache, lengths):
    return cache.where(is_used(cache, lengths), 0).sum(1)


def positions(x, starts, most):
    rows = torch.arange(len(x), device=x.device)
    return rows - starts[torch.searchsorted(starts.long(), rows, right=True) - 1]


def plus_position(x, starts, most):
    return x + positions(x, starts, most)[:, None]


VARLEN = {
    "arguments": "Tensor x, Tensor starts, int most",
    "tensors": PACKED,
    "test": STARTS,
    "reference": plus_position,
}


def summed_loss(logits, target):
    return functional.cross_entropy(logits, target, reduction="sum")


@fault("isolated", batchable=["N"])
def picks_its_rows_by_a_product(x):
    return torch.eye(len(x), device=x.device) @ x


@fault("isolated", batchable=["N"], require="N * D > 0")
def subtracts_the_maximum_of_the_whole_batch(x):
    return (x - x.max()).softmax(1)


@fault("isolated", tensors={"x, result": "T[..., D]"}, batchable=["..."])
def masks_the_next_row_by_multiplying(x):
    return x + 0 * x.flatten().roll(x.shape[-1]).view_as(x)


@fault("isolated", batchable=["N"], derivatives={"x": "grad * 2 * (x + 0 * x.roll(1, 0))"})
def leaks_a_row_into_another_rows_gradient(x):
    return x * x


@fault(
    "isolated",
    "Tensor! out, Tensor x",
    returns="()",
    tensors={"out, x": "T[N, D]"},
    existing=True,
    batchable=["N"],
)
def leaks_a_row_into_a_buffer(out, x):
    out.copy_(x + 0 * x.flip(0))


@fault("isolated", tensors={"x": "T[N]", "result": "T[()]"})
def masks_what_lies_past_the_end_by_multiplying(x):
    read = with_one_more(x)
    return (read * (torch.arange(len(read), device=x.device) < len(x))).sum()


@fault(
    "nonfinite", "Tensor cache, Tensor lengths", tensors=CACHED, test=LENGTHS, reference=sum_of_used
)
def multiplies_unused_slots_by_zero(cache, lengths):
    return (cache * is_used(cache, lengths)).sum(1)


@fault(
    "nonfinite", reference=lambda x: x.masked_fill(torch.ones_like(x).triu(1).bool(), -torch.inf)
)
def adds_its_mask(x):
    return x + torch.full_like(x, -torch.inf).triu(1)


def summed_in_order(x):
    return x.cumsum(1)[:, -1:].sum(1)


@fault("invariant", tensors=REDUCED, batchable=["N"], test={"batch_invariant": True})
def splits_a_sum_when_the_batch_is_small(x):
    is_split = len(x) < 16 and x.shape[1] > 1024
    return sum(map(summed_in_order, x.chunk(4 if is_split else 1, 1)))


@fault("invariant", tensors=REDUCED, batchable=["N"], test={"batch_invariant": True})
def splits_only_a_sum_of_4096(x):
    return splits_a_sum_when_the_batch_is_small(x) if x.shape[1] >= 4096 else summed_in_order(x)


@fault(
    "invariant",
    "Tensor a, Tensor b",
    tensors=PRODUCT,
    batchable=["M"],
    test={"batch_invariant": True},
)
def has_another_path_for_one_row(a, b):
    return (a[:, :, None] * b).sum(1) if len(a) == 1 else (a.double() @ b.double()).float()


@fault("reference", **VARLEN)
def rounds_its_grid_down(x, starts, most):
    is_reached = positions(x, starts, most) < max(most // 32, 1) * 32
    return plus_position(x, starts, most) * is_reached[:, None]


@fault("reference", **VARLEN)
def stops_one_short_of_the_longest(x, starts, most):
    return plus_position(x, starts, most) * (positions(x, starts, most) < most - 1)[:, None]


@fault(
    "reference",
    "Tensor logits, Tensor target",
    tensors=LOGITS,
    test=TARGETS,
    reference=functional.cross_entropy,
)
def averages_over_ignored_targets(logits, target):
    return summed_loss(logits, target) / len(target)


@fault(
    "reference", "Tensor logits, Tensor target", tensors=LOGITS, test=TARGETS, reference=summed_loss
)
def divides_by_no_targets(logits, target):
    return functional.cross_entropy(logits, target) * (target != -100).sum()


@fault(
    "reference",
    "Tensor x, Tensor experts",
    tensors={"x, result": "T[N, E]", "experts": "int64[N, K]"},
    require="K <= E",
    test={"values": {"experts": "distinct(range(E), dim=-1)"}},
    reference=lambda x, experts: x.scatter(1, experts, 0),
)
def gives_an_expert_to_only_one_token(x, experts):
    chosen = torch.zeros_like(x).scatter(1, experts, 1)
    return x * (1 - chosen * (chosen.cumsum(0) == 1))


@fault(
    "nonfinite",
    "Tensor cache, Tensor lengths",
    tensors=CACHED,
    test={"values": LENGTHS["values"] | {"cache": "between(-1, 1)"}},
    reference=sum_of_used,
)
def multiplies_the_unused_slots_of_a_bounded_cache_by_zero(cache, lengths):
    return multiplies_unused_slots_by_zero(cache, lengths)
