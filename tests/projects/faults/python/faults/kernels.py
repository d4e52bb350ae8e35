import ctypes
import itertools
import threading

import torch

_calls = itertools.count()


def scaled(x, a):
    return a * x


def crash(x):
    ctypes.string_at(0)


def hang(x):
    threading.Event().wait()


def picky(x, y, k, mode):
    return -x


def ignores_offset(x, out):
    out.as_strided(out.shape, out.stride(), 0).copy_(x)


def as_half(x):
    return torch.empty_like(x, dtype=torch.float16)


def column_major(x):
    return x.T.contiguous().T


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).clone()


def reads_first(x):
    return x - x[0, 0]


def skips_last_row(x, result):
    result[:-1] = x[:-1]


def float32_only(x):
    return x @ torch.eye(x.shape[1])


def running_sum(x):
    return x.cumsum(0)


def reads_values(x):
    return -x if x.sum() > 0 else x.neg()


def differs_by_call(x):
    return x + next(_calls)


def masks_by_multiplying(x):
    return x + 0 * x.flip(0)


def rounds_by_batch(x):
    return x / 3 if len(x) > 1 else x * (1 / 3) * (1 + 2**-23)


def wraps_its_offsets(x):
    return x * (torch.arange(len(x), device=x.device) * x.stride(0) < 2**31)[:, None]


def on_the_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return -x
