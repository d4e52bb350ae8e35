"""What generated code costs: to call, to rebuild and to generate."""

from __future__ import annotations

import importlib
import itertools
import os
import re
import shlex
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.cpp_extension import include_paths

from benchmarks.tables import print_header, print_row
from opgen.bench.timing import duration, seconds

_ENTRY = """
  - func: {name}(Tensor x, Tensor y) -> Tensor out
    dispatch: [CPU]
    structured: true
    dtypes: [float32]
    tensors:
      x: T[...]
      y: T[...]
      out: T[...]
    autocast: fp32
    derivatives:
      x: grad * y
      y: grad * x
    tangents:
      out: x_t * y + x * y_t
"""
_SIGNATURE = "(at::Tensor out, at::Tensor x, at::Tensor y, int n)"
_KERNEL_OF_A_HEADER = f"""#include <ATen/core/Tensor.h>
void mul{_SIGNATURE} {{ out.copy_(x).mul_(y); }}
"""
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


def _write_spec(folder: Path, count: int, header: str = "namespace: bench") -> None:
    entries = "".join(_ENTRY.format(name=f"mul{index}") for index in range(count))
    (folder / "ops.yaml").write_text(f"{header}\nops:{entries}")


def _run(folder: Path, *command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _opgen(folder: Path, command: str) -> float:
    return _run(folder, sys.executable, "-m", "opgen", command)


def build_and_import(folder: Path, package: str) -> Any:
    _opgen(folder, "build")
    sys.path.append(str(folder / "python"))
    return importlib.import_module(package)


def _built_multiply(folder: Path, package: str, options: str) -> Any:
    folder.mkdir()
    _write_spec(folder, 1, f"namespace: {package}\n{options}")
    if options == "abi: python":
        spec = folder / "ops.yaml"
        in_python = spec.read_text().replace("[CPU]", f"{{CPU: '{__name__}:python_kernel'}}")
        spec.write_text(in_python.replace("    structured: true\n", ""))
    else:
        _opgen(folder, "generate")
        kernel = folder / "csrc/cpu/mul0.cpp"
        kernel.write_text(re.sub(r"\n  opgen::not_implemented.*\n", _BODY, kernel.read_text()))
    return build_and_import(folder, package).mul0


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


def _write_with_shared_kernels(folder: Path, count: int, more: int) -> None:
    """`count` ops that call the first one's kernel, which is quicker to set up; then `more`."""
    _write_spec(folder, count + more)
    first, *rest = (folder / "ops.yaml").read_text().split("[CPU]")
    kernels = ["[CPU]", *["{CPU: bench::cpu::mul0}"] * (count - 1), *["[CPU]"] * more]
    (folder / "ops.yaml").write_text(first + "".join(map(str.__add__, kernels, rest)))


def _compile_peer(folder: Path) -> float:
    (folder / "peer.cpp").write_text("#include <torch/extension.h>\n")
    includes = [f"-I{path}" for path in (*include_paths(), sysconfig.get_path("include"))]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    return _run(folder, *compiler, "-std=c++20", "-O2", "-c", "peer.cpp", *includes)


def _print_beside_peer(count: int, peer: float, times: list[float]) -> None:
    cells = (cell for one in times for cell in (duration(one), f"{one / peer:.2f}"))
    print_row(count, duration(peer), *cells)


def rebuilds(_device: str) -> None:
    os.environ["CCACHE_DISABLE"] = "1"
    columns = ("ops", "torch/extension.h", "edit a kernel", "ratio", "add an op", "ratio")
    print_header("`opgen build` after a change", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count in (10, 100):
            for stub in folder.glob("csrc/cpu/mul[1-9]*.cpp"):
                stub.unlink()
            _write_with_shared_kernels(folder, count, 0)
            _opgen(folder, "build")
            turns = []
            for turn in range(1, 4):
                whole = _compile_peer(folder)
                with (folder / "csrc/cpu/mul0.cpp").open("a") as kernel:
                    kernel.write(f"int edit_{count}_{turn};\n")
                edit = _opgen(folder, "build")
                _write_with_shared_kernels(folder, count, turn)
                turns.append((whole, edit, _opgen(folder, "build")))
            whole, *ours = map(statistics.median, zip(*turns, strict=True))
            _print_beside_peer(count, whole, ours)


def with_headers(_device: str) -> None:
    os.environ["CCACHE_DISABLE"] = "1"
    columns = ("ops", "torch/extension.h", "first build", "ratio", "add an op", "ratio")
    print_header("`opgen build` with `build.headers`", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "csrc").mkdir()
        (folder / "csrc/kernels.cpp").write_text(_KERNEL_OF_A_HEADER)
        times = []
        # Each new op is declared in the header too, so nothing that includes it can be reused.
        for count in (40, 41):
            names = [f"mul{index}" for index in range(count)]
            lines = (f"inline void {name}{_SIGNATURE} {{ mul(out, x, y, n); }}" for name in names)
            header = "\n".join(["#include <torch/extension.h>", f"void mul{_SIGNATURE};", *lines])
            (folder / "kernels.h").write_text(header)
            calls = (f"dispatch:\n      CPU: {name}(out, x, y, x.numel())" for name in names)
            entries = (
                _ENTRY.format(name=name).replace("dispatch: [CPU]", call)
                for name, call in zip(names, calls, strict=True)
            )
            head = "namespace: headers\nbuild: {headers: [kernels.h]}\nops:"
            (folder / "ops.yaml").write_text(head + "".join(entries))
            times.append(_opgen(folder, "build"))
        _print_beside_peer(40, _compile_peer(folder), times)


def generation(_device: str) -> None:
    print_header("`opgen generate`", "ops", "time", "peak memory", "x `import torch`")
    for count in (50, 500, 2500, 5000):
        turns = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as scratch:
                _write_spec(Path(scratch), count)
                peer = _run(Path(scratch), sys.executable, "-c", "import torch")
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
