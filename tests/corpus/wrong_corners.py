"""Kernels that are wrong only at a zero, a tie, an extreme, an unusual argument or a round size."""

import random

import torch
from torch.nn import functional

from corpus.registry import PAIR, REDUCED, fault


def doubled(x):
    return 2 * x


@fault("reference", reference=torch.sign)
def gives_zero_a_sign(x):
    return (x >= 0) * 2.0 - 1


@fault("reference", reference=lambda x: torch.sinc(x / torch.pi))
def divides_zero_by_zero(x):
    return x.sin() / x


@fault("reference", reference=functional.normalize)
def normalises_a_row_of_zeros(x):
    return x / x.norm(dim=1, keepdim=True)


@fault("reference", require="N * D > 0", reference=lambda x: x / x.abs().max().clamp(min=1e-12))
def scales_by_a_maximum_of_zero(x):
    return x / x.abs().max()


@fault(
    "grad",
    tensors=REDUCED,
    derivatives={"x": "(grad / result).unsqueeze(1) * x"},
    reference=lambda x: x.norm(dim=1),
)
def has_a_nan_gradient_for_a_row_of_zeros(x):
    return x.norm(dim=1)


@fault("grad", derivatives={"x": "grad * 2 * result / x"})
def divides_a_gradient_by_zero(x):
    return x * x


@fault("reference", "Tensor x, Tensor y", tensors=PAIR, reference=torch.maximum)
def picks_neither_of_two_equal_values(x, y):
    return x * (x > y) + y * (y > x)


@fault("reference", tensors=REDUCED, require="D > 0", reference=lambda x: x.amax(1))
def counts_a_tied_maximum_twice(x):
    return (x * (x == x.amax(1, keepdim=True))).sum(1)


@fault("reference", require="D < 300", reference=lambda x: x.sort().values)
def sorts_equal_values_into_one_place(x):
    return torch.zeros_like(x).scatter(1, (x[:, None] < x[:, :, None]).sum(2), x)


@fault("reference", "Tensor x, int shift=1", reference=lambda x, shift: x.roll(shift, 1))
def takes_a_negative_int_for_its_size(x, shift):
    return x.roll(abs(shift), 1)


@fault("reference", "Tensor x, int offset=1", reference=torch.tril)
def takes_an_int_of_zero_for_its_default(x, offset):
    return x.tril(offset or 1)


@fault("reference", "Tensor x, int[2] by=1", reference=lambda x, by: x.roll(by, (0, 1)))
def clamps_the_negative_items_of_a_list(x, by):
    return x.roll([max(one, 0) for one in by], (0, 1))


@fault("reference", "Tensor x, float slope=0.01", reference=functional.leaky_relu)
def assumes_a_slope_below_1(x, slope):
    return x.maximum(x * slope)


@fault("reference", "Tensor x, float scale=1.0", reference=lambda x, scale: (x * scale).relu())
def moves_a_negative_scale_past_a_relu(x, scale):
    return x.relu() * scale


@fault(
    "reference",
    "Tensor x, float? cap=None",
    reference=lambda x, c: x.clamp(max=9999 if c is None else c),
)
def takes_a_float_of_zero_for_none(x, cap):
    return x.clamp(max=cap or 9999)


@fault("reference", tensors=REDUCED, reference=lambda x: x.sum(1))
def sums_one_block_of_2048(x):
    return x[:, :2048].sum(1)


@fault("reference", reference=doubled)
def stops_after_4096_rows(x):
    return 2 * x * (torch.arange(len(x), device=x.device) < 4096)[:, None]


@fault("reference", reference=doubled)
def has_a_wrong_fast_branch(x):
    return x.clone() if x.shape[1] in (64, 128) and len(x) >= 16 else 2 * x


@fault("reference", tensors={"x, result": "T[B, H, S, D]"}, reference=doubled)
def has_a_wrong_fast_branch_for_whole_tiles(x):
    return x.clone() if x.shape[2] % 64 == 0 and x.shape[3] == 128 else 2 * x


@fault(
    "reference",
    "Tensor x, Tensor other",
    tensors={"x, result": "T[N, D]", "other": "T[A, B, C, E]"},
    reference=lambda x, other: 2 * x,
)
def has_a_wrong_fast_branch_among_many_dims(x, other):
    return has_a_wrong_fast_branch(x)


@fault(
    "reference",
    tensors={"x": "T[N, D]", "result": "float8_e4m3fn[N, D]"},
    reference=lambda x: x.clamp(-448, 448).to(torch.float8_e4m3fn),
)
def clamps_float8_at_240(x):
    return x.clamp(-240, 240).to(torch.float8_e4m3fn)


@fault(
    "reference",
    tensors={"x": "T[N, D]", "result": "int8[N, D]"},
    reference=lambda x: x.round().clamp(-128, 127).to(torch.int8),
)
def wraps_where_it_should_saturate(x):
    return x.round().int().to(torch.int8)


@fault(
    "reference",
    tensors={"x": "int8[N, D]", "result": "float32[N, D]"},
    reference=lambda x: x.float().abs(),
)
def negates_the_lowest_int8(x):
    return x.abs().float()


@fault(
    "reference",
    tensors={"x": "uint8[N, D]", "result": "float32[N, D]"},
    reference=lambda x: x.float(),
)
def reads_uint8_as_signed(x):
    return x.view(torch.int8).float()


@fault("reference", dtypes=["float16"], reference=lambda x: functional.normalize(x.float()).half())
def squares_in_float16(x):
    return (x / (x * x).float().sum(1, keepdim=True).sqrt().clamp(min=1e-12)).half()


@fault("nonfinite", reference=torch.relu)
def swallows_nan_as_fmax_does(x):
    return x.fmax(x.new_zeros(()))


@fault("nonfinite", tensors=REDUCED, require="D > 0", reference=lambda x: x.amax(1))
def skips_nan_in_a_maximum(x):
    return x.nan_to_num(-torch.inf, torch.inf, -torch.inf).amax(1)


@fault("nonfinite", tensors=REDUCED, require="D > 0", reference=lambda x: x.logsumexp(1))
def subtracts_a_maximum_of_minus_infinity(x):
    most = x.amax(1, keepdim=True)
    return (x - most).exp().sum(1).log() + most[:, 0]


@fault("nonfinite", reference=torch.tanh)
def divides_two_infinities(x):
    return x / (x / x.tanh()).where(x != 0, 1)


INDEX = {"tensors": {"x": "T[N, D]", "result": "int64[N]"}, "require": "D > 0"}


def is_largest(x):
    return x == x.amax(1, keepdim=True)


@fault("reference", reference=lambda x: x.argmax(1), **INDEX)
def has_no_index_at_a_tie(x):
    return x.argmax(1).where(is_largest(x).sum(1) == 1, -999)


@fault("reference", reference=lambda x: x.argmax(1), **INDEX)
def adds_up_tied_indices(x):
    return (is_largest(x) * torch.arange(x.shape[1], device=x.device)).sum(1)


@fault(
    "reference",
    tensors={"x": "T[N, D]", "result": "int64[N, D]"},
    require="D < 300",
    reference=lambda x: x.argsort(1).argsort(1),
)
def gives_equal_values_one_rank(x):
    return (x[:, None] < x[:, :, None]).sum(2)


@fault(
    "nonfinite", returns="bool", tensors={"x": "T[N, D]"}, reference=lambda x: bool(x.isnan().any())
)
def never_sees_nan(x):
    return False


@fault(
    "reference",
    returns="float",
    tensors={"x": "T[N]"},
    dtypes=["float64"],
    reference=lambda x: float(x.sum()),
)
def sums_a_float_in_float32(x):
    return float(x.sum().float())


FLOAT8 = {"x": "T[N, D]", "result": "float8_e4m3fn[N, D]"}


def to_float8(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn)


@fault("reference", tensors=FLOAT8, reference=to_float8)
def truncates_to_float8(x):
    return to_float8((x.view(torch.int32) & -(2**20)).view(torch.float32))


@fault("repeat", tensors=FLOAT8)
def rounds_to_float8_by_chance(x):
    noise = torch.tensor([random.random() for _ in range(x.numel())]).view_as(x).to(x.device)
    return to_float8(x * (0.97 + noise * 0.06))
