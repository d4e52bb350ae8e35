"""What generated code costs: to call and to generate."""

from __future__ import annotations

import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from benchmarks.projects import build_and_import, opgen, write_spec
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration, seconds

_TARGETS = {
    "kernel_api: aten": "",
    "kernel_api: stable": "kernel_api: stable",
    "abi: stable": "kernel_api: stable\nabi: stable",
    "abi: python": "abi: python",
}
_BODY = """
  const float* xs = x.const_data_ptr<float>();
  const float* ys = y.const_data_ptr<float>();
  float* products = out.mutable_data_ptr<float>();
  for (int64_t i = 0, n = out.numel(); i < n; ++i) products[i] = xs[i] * ys[i];
"""


def _built_multiply(folder: Path, package: str, options: str) -> Any:
    folder.mkdir()
    write_spec(folder, 1, f"namespace: {package}\n{options}")
    if options == "abi: python":
        spec = folder / "ops.yaml"
        in_python = spec.read_text().replace("[CPU]", f"{{CPU: '{__name__}:python_kernel'}}")
        spec.write_text(in_python.replace("    structured: true\n", ""))
    else:
        opgen(folder, "generate")
        kernel = folder / "csrc/cpu/mul0.cpp"
        kernel.write_text(re.sub(r"\n  opgen::not_implemented.*\n", _BODY, kernel.read_text()))
    return build_and_import(folder, package).mul0


def _hand_written(folder: str) -> Any:
    source, flags = str(Path(__file__).with_name("hand_written.cpp")), ["-O3", "-DNDEBUG"]
    cpp_extension.load("by_hand", source, flags, build_directory=folder, is_python_module=False)
    return torch.ops.bench_by_hand.mul.default


def python_kernel(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y


def _backward_through(count: int, function: Any, x: torch.Tensor, y: torch.Tensor) -> None:
    result = x
    for _ in range(count):
        result = function(result, y)
    torch.autograd.grad(result, (x, y), y)


def calls(_device: str) -> None:
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = ctx.saved_tensors
        return grad * y, grad * x

    custom_op = torch.library.custom_op("bench_peer::mul", python_kernel, mutates_args=())
    custom_op.register_autograd(
        backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
    )
    rivals: dict[str, Any] = {"torch.mul": torch.mul, "torch.library.custom_op": custom_op}
    with tempfile.TemporaryDirectory() as scratch:
        rivals["hand-written C++"] = _hand_written(scratch)
        for index, (title, options) in enumerate(_TARGETS.items()):
            function = _built_multiply(Path(scratch, str(index)), f"bench{index}", options)
            rivals[f"opgen, `{title}`"] = function
    plain = [torch.rand(4) + 0.5 for _ in range(2)]
    leaves = [tensor.clone().requires_grad_() for tensor in plain]
    sizes = itertools.cycle([torch.rand(size) for size in range(1, 4097)])
    workloads: dict[str, Callable[[Any], Callable[[], object]]] = {
        "One call on 4 elements": lambda function: partial(function, *plain),
        "With grad": lambda function: partial(function, *leaves),
        "Forward and backward": lambda function: partial(_backward_through, 1, function, *leaves),
        "A chain of 20": lambda function: partial(_backward_through, 20, function, *leaves),
        "A new shape at each call": lambda function: lambda: function(x := next(sizes), x),
    }
    for title, workload in workloads.items():
        print_header(title, "", "time", "x torch.mul", "x custom_op")
        times = seconds(list(map(workload, rivals.values())))
        for name, one in zip(rivals, times, strict=True):
            print_row(name, duration(one), f"{one / times[0]:.2f}", f"{one / times[1]:.2f}")


def generation(_device: str) -> None:
    print_header("`opgen generate`", "ops", "time", "peak memory", "x `import torch`")
    for count in (50, 500, 2500, 5000):
        turns = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as scratch:
                write_spec(Path(scratch), count)
                start = time.perf_counter()
                subprocess.run([sys.executable, "-c", "import torch"], check=True)
                peer = time.perf_counter() - start
                # A child's peak starts at its parent's, so a small process stands between.
                script = (
                    "import resource, subprocess, sys;"
                    "subprocess.run([sys.executable, '-m', 'opgen', 'generate'], check=True);"
                    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
                )
                start = time.perf_counter()
                output = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=scratch)
                turns.append((time.perf_counter() - start, int(output.split()[-1]) / 1024, peer))
        ours, megabytes, peer = map(statistics.median, zip(*turns, strict=True))
        print_row(count, duration(ours), f"{megabytes:.0f} MB", f"{ours / peer:.2f}")
