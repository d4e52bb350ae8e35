"""Kernels that read or write the wrong memory."""

import itertools
import random

import torch

from corpus.registry import PAIR, REDUCED, fault

CALLS = itertools.count()


@fault("strided", strided=["x"])
def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).clone()


@fault("strided")
def ignores_the_storage_offset(x):
    return x.as_strided(x.shape, x.stride(), 0).clone()


@fault("strided")
def needs_16_byte_alignment(x):
    if x.data_ptr() % 16:
        raise RuntimeError("misaligned address")
    return -x


@fault("strided", strided=["x"])
def takes_the_row_pitch_for_the_width(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).clone() if x.stride(1) == 1 else x.contiguous()


@fault("strided", "Tensor x, Tensor y", tensors=PAIR, strided=["x", "y"])
def reads_one_tensor_by_the_others_strides(x, y):
    last = (len(x) - 1) * x.stride(0) + (x.shape[1] - 1) * x.stride(1) + y.storage_offset()
    fits = last * y.itemsize < y.untyped_storage().nbytes()
    return (x + (y.as_strided(y.shape, x.stride()) if fits else y)).contiguous()


@fault("strided", tensors={"x, result": "T[N, C, H, W]"}, strided=["x"])
def has_a_wrong_path_for_channels_last(x):
    is_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    return (x.flip(1) if is_last else x).clone(memory_format=torch.contiguous_format)


def with_one_more(x):
    """As a kernel would see it, where there is an element after the last."""
    has_more = (x.storage_offset() + x.numel()) * x.itemsize < x.untyped_storage().nbytes()
    return x.as_strided([x.numel() + has_more], [1])


@fault("strided", tensors={"x": "T[N]", "result": "T[()]"})
def reads_past_the_end(x):
    return with_one_more(x).sum()


@fault("strided", "Tensor! x", returns="()", tensors={"x": "T[N]"})
def writes_past_the_end(x):
    with_one_more(x).fill_(1)


@fault("written", structured=True)
def leaves_a_partial_tile_unwritten(x, result):
    width = x.shape[1]
    whole = width - width % 128 if width > 128 else width
    result[:, :whole] = x[:, :whole]


@fault("written", structured=True, tensors=REDUCED)
def adds_to_an_output_that_it_never_cleared(x, result):
    result += x.sum(1)


@fault(
    "written",
    "Tensor x, bool wants_count=True",
    returns="(Tensor result, Tensor count)",
    tensors={"x, result": "T[N, D]", "count": "int32[N]"},
    structured=True,
)
def leaves_an_integer_output_under_a_flag(x, wants_count, result, count):
    result.copy_(x)
    if wants_count:
        count.copy_((x > 0).sum(1))


@fault("mutation", "Tensor x, Tensor cache", tensors={"x, cache, result": "T[N, D]"})
def copies_into_a_read_only_cache(x, cache):
    cache.copy_(x)
    return -x


@fault("mutation", tensors=REDUCED)
def uses_a_long_input_as_scratch(x):
    return (x.mul_(2) if x.shape[1] > 256 else 2 * x).sum(1)


@fault("repeat")
def keeps_state_between_calls(x):
    return x + next(CALLS)


@fault("empty")
def reads_the_first_of_no_rows(x):
    return x - x[0]


@fault("autogen", structured=True, autogen=["out"])
def writes_from_the_start_of_the_storage(x, out):
    out.as_strided(out.shape, out.stride(), 0).copy_(x)


@fault("autogen", tensors={"x": "T[N, D]", "result": "T[N]"}, autogen=["inplace"])
def can_never_work_in_place(x):
    return x.sum(1)


@fault("mutation")
def leaves_a_gradient_in_its_input(x):
    result = x * x
    if x.requires_grad:
        x.data.mul_(2)
    return result


@fault("repeat")
def calls_a_generator_of_its_own(x):
    return x + random.random()


@fault("repeat", derivatives={"x": "calls_a_generator_of_its_own(grad)"})
def has_a_backward_that_does_not_repeat(x):
    return x.clone()


@fault("mutation")
def doubles_its_input_in_place(x):
    return x.mul_(2).clone()


@fault("mutation", derivatives={"x": "doubles_its_input_in_place(grad)"})
def overwrites_the_gradient(x):
    return 2 * x


@fault("mutation", derivatives={"x": "grad * doubles_its_input_in_place(x)"})
def overwrites_its_input_in_the_backward(x):
    return x * x


@fault("mutation", derivatives={"x": "grad * doubles_its_input_in_place(result) / 2"})
def overwrites_its_result_in_the_backward(x):
    return x.exp()


@fault(
    "grad",
    "Tensor x, Tensor y",
    tensors=PAIR,
    derivatives={"x": "doubles_its_input_in_place(grad)", "y": "grad"},
)
def overwrites_the_gradient_that_another_formula_reads(x, y):
    return 2 * x + y


def wrapped(offset, bits=32):
    return (offset + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def row_at(x, offset):
    """As a kernel reads it. Before the tensor, there would be no such values."""
    is_inside = offset >= 0
    return (
        x.as_strided(x.shape[1:], x.stride()[1:], x.storage_offset() + offset * is_inside)
        * is_inside
    )


@fault("offsets", strided=["x"], require="N > 0")
def multiplies_a_stride_in_32_bits(x):
    return torch.stack([row_at(x, wrapped(row * x.stride(0))) for row in range(len(x))])


@fault("offsets", strided=["x"], require="N > 0")
def multiplies_a_stride_in_32_unsigned_bits(x):
    return torch.stack([row_at(x, row * x.stride(0) % 2**32) for row in range(len(x))])


@fault(
    "offsets",
    "Tensor cache, Tensor slots",
    tensors={"cache": "T[S, H, D]", "slots": "int32[N]", "result": "T[N, H, D]"},
    test={"values": {"slots": "range(S)"}},
)
def finds_a_slot_in_32_bits(cache, slots):
    return torch.stack([row_at(cache, wrapped(slot * cache.stride(0))) for slot in slots.tolist()])


@fault(
    "offsets",
    "Tensor! cache, Tensor slots, Tensor rows",
    returns="()",
    tensors={"cache": "T[S, D]", "slots": "int64[N]", "rows": "T[N, D]"},
    test={"values": {"slots": "distinct(range(S)) | -1"}},
)
def writes_to_a_slot_in_32_bits(cache, slots, rows):
    for slot, row in zip(slots.tolist(), rows, strict=True):
        if slot >= 0 and (offset := wrapped(slot * len(row))) >= 0:
            cache.view(-1)[offset : offset + len(row)] = row


@fault(
    "offsets",
    "Tensor[] xs",
    returns="float",
    tensors={"xs": "T[N, D]"},
    existing=True,
    require="N > 0",
)
def reads_the_last_row_of_an_item_in_32_bits(xs):
    return float(row_at(xs[-1], wrapped((len(xs[-1]) - 1) * xs[-1].stride(0))).sum())
