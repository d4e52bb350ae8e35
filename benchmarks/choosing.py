"""What it costs to choose among several kernels."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.projects import build_and_import
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration, seconds

_HEADER = """
#pragma once
#include <ATen/core/Tensor.h>

inline void product(const at::Tensor& x, const at::Tensor& y, at::Tensor& out) {
  const float *a = x.const_data_ptr<float>(), *b = y.const_data_ptr<float>();
  float* c = out.data_ptr<float>();
  for (int64_t i = 0; i < out.numel(); ++i) c[i] = a[i] * b[i];
}
"""
_ENTRY = """
  - func: {name}(Tensor x, Tensor y) -> Tensor out
    structured: true
    dtypes: [float16, float32]
    tensors:
      x, y, out: T[N]
    dispatch:
      CPU: {kernels}
"""
# The first is passed over for its dtype, and the second for a size.
_LIST = """
        - name: first
          kernel: product
          dtypes: [float16]
        - name: second
          kernel: {second}
          when: N % 64 == 0
        - name: third
          kernel: product
          when: N <= 1024
"""
_ROWS = {
    "one kernel": "product",
    "the third of three C++ kernels": _LIST.format(second="product"),
    "the same, where the second is in Python": _LIST.format(second="torch:mul"),
}


def choosing(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        entries = (
            _ENTRY.format(name=f"op{i}", kernels=one) for i, one in enumerate(_ROWS.values())
        )
        spec = "namespace: bench_choice\nbuild: {headers: [product.h]}\nops:"
        (folder / "ops.yaml").write_text(spec + "".join(entries))
        (folder / "product.h").write_text(_HEADER)
        package = build_and_import(folder, "bench_choice")
        x = torch.rand(4)
        calls = [partial(getattr(package, f"op{i}"), x, x) for i in range(len(_ROWS))]
        times = seconds(calls, budget=6)
    print_header("Choosing a kernel", "op", "time", "over one kernel")
    for title, time in zip(_ROWS, times, strict=True):
        print_row(title, duration(time), f"{time / times[0]:.2f}")
