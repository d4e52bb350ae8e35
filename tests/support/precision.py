"""Prints torch's precision settings around `without_tf32`, for each way to set them.

Each case runs in a fork, since torch has no way back to the settings that it starts with.
"""

import json
import multiprocessing
from contextlib import suppress
from itertools import permutations

import torch

from opgen.verify.private.precision import without_tf32

OF_CUDA = ["cuda.matmul", "cudnn", "cudnn.conv", "cudnn.rnn"]
OF_MKLDNN = ["mkldnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
NEW = ["backends.fp32_precision", *(f"backends.{at}.fp32_precision" for at in OF_CUDA + OF_MKLDNN)]
FLAGS = ["backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]
READINGS = [*NEW, *FLAGS, "backends.mkldnn.allow_tf32", "get_float32_matmul_precision()"]
OLD_WAYS = [
    *(f"set_float32_matmul_precision('{level}')" for level in ("highest", "high", "medium")),
    *(f"{flag} = {value}" for flag in FLAGS for value in (True, False)),
]
NEW_WAYS = [
    *(f"{setting} = '{value}'" for setting in NEW for value in ("ieee", "tf32")),
    *(f"{setting} = 'bf16'" for setting in NEW if "cud" not in setting),
    "backends.mkldnn.set_flags(_fp32_precision='bf16')",
    "backends.cudnn.conv.fp32_precision = 'none'",
]
MIXED = [
    "set_float32_matmul_precision('medium')",
    "backends.cuda.matmul.allow_tf32 = False",
    "backends.cudnn.allow_tf32 = False",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.fp32_precision = 'ieee'",
    "backends.cudnn.conv.fp32_precision = 'tf32'",
]


def read():
    found = dict.fromkeys(READINGS, "raises")
    for name in READINGS:
        with suppress(RuntimeError):
            found[name] = eval(f"torch.{name}")
    return found


def read_without_parents():
    """Shows a setting that was inherited, and has become explicit."""
    parents = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
    values = []
    for parent in parents:
        values.append(torch._C._get_fp32_precision_getter(*parent))
        torch._C._set_fp32_precision_setter(*parent, "none")
    found = read()
    for parent, value in zip(parents, values, strict=True):
        torch._C._set_fp32_precision_setter(*parent, value)
    return found


def observe(ways):
    for way in ways:
        exec(f"torch.{way}")
    seen = {"before": read(), "cleared before": read_without_parents()}
    with suppress(KeyError), without_tf32():
        seen["inside"] = read()
        raise KeyError  # as a check that fails
    return seen | {"after": read(), "cleared after": read_without_parents()}


if __name__ == "__main__":
    cases = [(), *((way,) for way in OLD_WAYS + NEW_WAYS)]
    cases += permutations(MIXED, 2)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        results = pool.map(observe, cases, chunksize=1)
    print(json.dumps(dict(zip(map("; ".join, cases), results, strict=True))))
