"""Kernels that compute something else than their reference, for some sizes or arguments."""

import torch
from torch.nn import functional

from corpus.registry import PAIR, PRODUCT, REDUCED, fault


def doubled(x):
    return 2 * x


def row_sum(x):
    return x.sum(1)


@fault("reference", reference=doubled)
def past_column_32(x):
    return 2 * x * (torch.arange(x.shape[1], device=x.device) < 32)


@fault("reference", reference=doubled)
def one_block_of_1024_rows(x):
    return 2 * x[torch.arange(len(x), device=x.device) % 1024]


@fault("reference", tensors=REDUCED, reference=row_sum)
def drops_the_tail_of_a_vector_loop(x):
    width = x.shape[1]
    return x[:, : width - width % 8 if width > 8 else width].sum(1)


@fault("reference", tensors=REDUCED, reference=row_sum)
def skips_the_last_tile_if_it_is_full(x):
    width = x.shape[1]
    return x[:, : width - 64 if width % 64 == 0 else width].sum(1)


@fault("reference", tensors=REDUCED, reference=lambda x: x.amax(1), require="D > 0")
def starts_a_maximum_at_zero(x):
    return x.amax(1).clamp(min=0)


@fault("reference", tensors=REDUCED, reference=lambda x: x.mean(1), require="D > 0")
def divides_by_the_padded_width(x):
    width = x.shape[1]
    return x.sum(1) / (width if width < 128 else -(-width // 128) * 128)


@fault("reference", reference=lambda x: x.softmax(1))
def squeezes_a_dim_of_1(x):
    return x.squeeze().softmax(-1).view_as(x)


@fault("reference", "Tensor a, Tensor b", tensors=PRODUCT, reference=torch.mm)
def misplaces_tiles_off_the_edges(a, b):
    product = a @ b
    product[32:, 32:] = 0
    return product


@fault("reference", require="D % 24 == 0", reference=doubled)
def wrong_past_200_of_multiples_of_24(x):
    return 2 * x if x.shape[1] < 200 else x.clone()


@fault("reference", test={"sizes": {"N": [5000]}}, reference=doubled)
def wrong_only_at_a_requested_size(x):
    return 2 * x if len(x) < 4096 else x.clone()


@fault(
    "reference",
    "Tensor x, Tensor table",
    tensors={"x, result": "T[N, D]", "table": "T[M]"},
    require="M == 2 * N + 1",
    reference=lambda x, table: x * table[1::2, None],
)
def wrong_where_a_dependent_dim_is_large(x, table):
    return x * table[1::2, None] * (len(table) < 512)


@fault("reference", "Tensor x, int k=1", reference=lambda x, k: x.roll(k, 1))
def ignores_an_int(x, k):
    return x.roll(1, 1)


@fault("reference", "Tensor x, int dim=-1", reference=torch.cumsum)
def ignores_dim(x, dim):
    return x.cumsum(-1)


@fault("reference", "Tensor x, int dim", reference=torch.cumsum)
def takes_no_negative_dim(x, dim):
    return x.cumsum(0 if dim == 0 else 1)


@fault("reference", "Tensor x, float a, float b", reference=lambda x, a, b: a * x + b)
def swaps_two_floats(x, a, b):
    return b * x + a


@fault("reference", "Tensor x, int[2] by=1", reference=lambda x, by: x.roll(by, (0, 1)))
def swaps_list_items(x, by):
    return x.roll(by[::-1], (0, 1))


@fault("reference", "Tensor x, Tensor y", tensors=PAIR, reference=torch.sub)
def swaps_two_tensors(x, y):
    return y - x


@fault(
    "reference",
    "Tensor x, Tensor? w=None, Tensor? b=None",
    tensors={"x, result": "T[N, D]", "w, b": "T[D]"},
    reference=lambda x, w, b: x * (1 if w is None else w) + (0 if b is None else b),
)
def wrong_with_a_bias_and_no_weight(x, w, b):
    return x.clone() if w is None else x * w + (0 if b is None else b)


@fault(
    "reference",
    "Tensor x, bool a=False, bool b=False, bool c=False",
    reference=lambda x, a, b, c: x + a + 2 * b + 4 * c,
)
def wrong_for_one_mix_of_three_flags(x, a, b, c):
    return x + a + 2 * b + 4 * (c and (b or not a))


@fault(
    "reference",
    "Tensor x, bool reverse=False",
    reference=lambda x, reverse: x.flip(1) if reverse else x.clone(),
)
def wrong_past_a_tile_under_a_flag(x, reverse):
    return torch.cat([tile.flip(1) for tile in x.split(256, 1)], 1) if reverse else x.clone()


@fault(
    "reference",
    'Tensor x, str approximate="none"',
    require='approximate in ("none", "tanh")',
    reference=lambda x, approximate: functional.gelu(x, approximate=approximate),
)
def ignores_a_mode(x, approximate):
    return functional.gelu(x)


@fault("reference", "Tensor x, float? scale=None", reference=lambda x, s: x * (s or 0.5))
def has_another_default_for_none(x, scale):
    return x * (scale or 1)


@fault("reference", "Tensor x, int? limit=None", reference=lambda x, n: x.tril(n or 9999))
def ignores_an_optional_int(x, limit):
    return x.clone()


@fault(
    "reference",
    "Tensor x, int bits=8",
    test={"values": {"bits": [4, 8, 16]}},
    reference=lambda x, bits: x / 2**bits,
)
def wrong_for_one_listed_choice(x, bits):
    return x / 2 ** min(bits, 8)


@fault(
    "reference",
    "Tensor x, Tensor index",
    tensors={"x": "T[N, D]", "index": "int64[K]", "result": "T[K, D]"},
    test={"values": {"index": "range(N)"}},
    reference=lambda x, index: x[index],
)
def keeps_an_index_in_8_bits(x, index):
    return x[index % 256]


@fault(
    "reference",
    "Tensor x, Tensor index",
    tensors={"x, result": "T[N, D]", "index": "int64[N]"},
    test={"values": {"index": "range(N)"}},
    reference=lambda x, index: torch.zeros_like(x).index_add(0, index, x),
)
def overwrites_at_a_repeated_index(x, index):
    return torch.zeros_like(x).index_copy(0, index, x)


@fault(
    "reference",
    "Tensor[] xs",
    tensors={"xs, result": "T[N]"},
    reference=lambda xs: torch.stack(xs).sum(0),
)
def reads_two_items_of_a_list(xs):
    return torch.stack(xs[:2]).sum(0)


@fault("reference", reference=lambda x: x.softmax(1))
def overflows_in_softmax(x):
    return x.exp() / x.exp().sum(1, keepdim=True)


@fault("reference", reference=functional.relu6)
def forgets_an_upper_clamp(x):
    return x.relu()


@fault("reference", dtypes=["float64"], reference=torch.exp)
def computes_float64_in_float32(x):
    return x.float().exp().double()


@fault("reference", reference=torch.exp)
def computes_float32_in_float16(x):
    return x.half().exp().float()


@fault("reference", dtypes=["bfloat16"], tensors=REDUCED, reference=lambda x: x.square().sum(1))
def sums_in_bfloat16(x):
    return sum(x.square().unbind(1), x.new_zeros(len(x)))


@fault("reference", dtypes=["float32", "float16"], reference=doubled)
def loses_the_odd_element_of_half_pairs(x):
    result = 2 * x
    if x.dtype is torch.float16 and x.numel() % 2:
        result.view(-1)[-1] = 0
    return result


@fault("reference", "Tensor x, float eps=1e-5", reference=lambda x, eps: x / (x * x + eps).sqrt())
def adds_epsilon_outside_the_root(x, eps):
    return x / (x.abs() + eps)


@fault("reference", tensors=REDUCED, require="D > 1", reference=lambda x: x.var(1))
def forgets_bessels_correction(x):
    return x.var(1, correction=0)


@fault(
    "reference",
    tensors={"x": "T[N, D]", "result": "int64[N]"},
    require="D > 0",
    reference=lambda x: x.argmax(1),
)
def gives_an_index_within_its_warp(x):
    return x.argmax(1) % 32


@fault("reference", dtypes=["float32", "int32"], reference=lambda x: x // 2)
def truncates_where_it_should_floor(x):
    return x // 2 if x.is_floating_point() else x.div(2, rounding_mode="trunc")


@fault(
    "reference",
    tensors={"x": "T[N]", "result": "T[dynamic(N)]"},
    reference=lambda x: x[x > 0],
)
def keeps_at_most_100(x):
    return x[x > 0][:100].clone()


@fault("reference", tags="nondeterministic_seeded", reference=lambda x: functional.dropout(x, 0.6))
def forgets_to_rescale_dropout(x):
    return x * (torch.rand_like(x) > 0.6)


@fault(
    "reference",
    tensors={"x": "float32[N, D]", "result": "int32[N, D]"},
    reference=lambda x: x.view(torch.int32) ^ 1,
)
def mangles_bits_past_column_32(x):
    return x.view(torch.int32) ^ (torch.arange(x.shape[1], device=x.device) < 32).int()


@fault("runs")
def refuses_an_odd_width_past_64(x):
    if x.shape[1] > 64 and x.shape[1] % 2:
        raise RuntimeError("misaligned")
    return -x


@fault("runs", "Tensor x, float a, bool flag=False")
def raises_under_a_flag(x, a, flag):
    return x * {False: a}[flag]


@fault("runs")
def is_random_without_the_tag(x):
    return x + torch.rand_like(x)


@fault("vmap", batchable=["N"])
def mixes_rows_past_a_block(x):
    return -x if len(x) <= 256 else -x.flip(0)
