"""What `opgen.watch` and `opgen record` cost."""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import opgen
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration, seconds

_TURNS = 7
_OPS = """
namespace: watched
ops:
  - func: norm(Tensor x, Tensor w) -> Tensor
    dispatch: {CPU: "benchmarks.real_calls:fused_norm"}
    tensors: {x: "T[N, D]", w: "T[D]", result: like(x)}
    reference: benchmarks.real_calls:plain_norm
    fallback: derivatives
  - func: gelu(Tensor x) -> Tensor
    dispatch: {CPU: "benchmarks.real_calls:fused_gelu"}
    tensors: {x: "T[...]", result: like(x)}
    derivatives: {x: "torch.ops.aten.gelu_backward(grad, x, approximate='tanh')"}
    reference: benchmarks.real_calls:plain_gelu
  - func: attend(Tensor q, Tensor k, Tensor v) -> Tensor
    dispatch: {CPU: "torch.nn.functional:scaled_dot_product_attention"}
    tensors: {"q, k, v, result": "T[B, H, S, D]"}
    reference: benchmarks.real_calls:plain_attend
    fallback: derivatives
"""
_ROWS: list[tuple[str, torch.dtype, list[tuple[int, ...]]]] = [
    ("norm", torch.float32, [(2048, 768), (768,)]),
    ("gelu", torch.float32, [(2048, 3072)]),
    ("attend", torch.float32, [(4, 12, 512, 64)] * 3),
    ("norm", torch.bfloat16, [(2048, 768), (768,)]),
    ("gelu", torch.bfloat16, [(2048, 3072)]),
    ("norm", torch.float32, [(256, 768), (768,)]),
    ("norm", torch.float32, [(1, 768), (768,)]),
]
# Every call has a shape of its own, which is the worst case for a recording's size.
_LOOP = """
import re, sys, torch, torchvision
for turn in range(int(sys.argv[1])):
    boxes = torch.rand(5000 + turn, 4).cumsum(1)
    torchvision.ops.roi_pool(torch.rand(1, 2, 32, 32), [boxes[:: 50]], 2)
    torch.ops.torchvision.nms(boxes, boxes[:, 0], 0.0)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""
_LIMIT = 0.005  # GB


def fused_norm(x: Tensor, w: Tensor) -> Tensor:
    return torch.layer_norm(x, w.shape, w)


def plain_norm(x: Tensor, w: Tensor) -> Tensor:
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w).to(x.dtype)


def fused_gelu(x: Tensor) -> Tensor:
    return torch.nn.functional.gelu(x, approximate="tanh")


def plain_gelu(x: Tensor) -> Tensor:
    y = x.float()
    return (0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))).to(x.dtype)


def plain_attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def _step(function: Callable[..., Tensor], inputs: list[Tensor], incoming: Tensor | None) -> None:
    result = function(*inputs)
    if incoming is not None:
        torch.autograd.grad(result, inputs, incoming)


def watching(_device: str) -> None:
    ops = opgen.load(_OPS)
    print_header(
        "`opgen.watch`",
        "call",
        "pass",
        "op",
        "reference",
        "watched",
        "added, x reference",
        "x op, after it",
    )
    for name, dtype, shapes in _ROWS:
        for has_backward in (False, True):
            inputs = [torch.randn(one, dtype=dtype, requires_grad=has_backward) for one in shapes]
            incoming = torch.randn_like(inputs[0]) if has_backward else None
            functions = getattr(ops, name), globals()[f"plain_{name}"]
            step, plain = (partial(_step, function, inputs, incoming) for function in functions)
            turns = []
            for _ in range(_TURNS):
                before, reference = seconds([step, plain], budget=0.1)
                with opgen.watch(ops) as report:
                    (watched,) = seconds([step], budget=0.1)
                assert report.ops[name].checked and bool(report.ops[name].gradients) == has_backward
                turns.append((before, reference, watched, seconds([step, plain], budget=0.1)[0]))
            before, reference, watched, after = map(statistics.median, zip(*turns, strict=True))
            print_row(
                f"{name}, {str(dtype).removeprefix('torch.')}{list(shapes[0])}",
                "both" if has_backward else "forward",
                *map(duration, (before, reference, watched)),
                f"{(watched - before) / reference:.2f}",
                f"{after / before:.2f}",
            )


def recording(_device: str) -> None:
    root = Path(__file__).parents[1]
    suite = ["-m", "pytest", "-q", "tests/vision/test_against_torchvision.py"]
    with tempfile.TemporaryDirectory() as name:
        folders = (Path(name, str(number)) for number in range(100))

        def recorded(*options: str, folder: Path | None = None) -> list[str]:
            target = ["--of", "torch.ops.torchvision", "-o", str(folder or next(folders))]
            return ["-m", "opgen", "record", *target, *options]

        def run(command: list[str]) -> tuple[float, str]:
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *command], cwd=root, check=True, capture_output=True, text=True
            )
            return time.perf_counter() - start, done.stdout

        turns = [(run(suite)[0], run(recorded(*suite))[0]) for _ in range(3)]
        alone, with_record = map(statistics.median, zip(*turns, strict=True))
        print_header("`opgen record`, on a test suite", "alone", "recorded", "ratio")
        print_row(duration(alone), duration(with_record), f"{with_record / alone:.2f}")

        (script := Path(name, "loop.py")).write_text(_LOOP)
        title = f"`opgen record --limit {_LIMIT}`"
        print_header(title, "calls", "on disk", "peak memory alone", "recorded")
        for count in (1000, 10_000):
            folder, loop = next(folders), [str(script), str(count // 2)]
            peaks = run(loop)[1], run(recorded("--limit", str(_LIMIT), *loop, folder=folder))[1]
            size = sum(os.stat(path).st_blocks * 512 for path in folder.rglob("*"))
            print_row(f"{count:,}", *(f"{int(one) / 1e6:,.1f} MB" for one in (size, *peaks)))
