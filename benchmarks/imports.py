"""What it costs to import many ops, beside as many `custom_op`s."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.projects import ENTRY, opgen, run, with_python_kernel
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.timing import duration

_OPS = 300
_RUNS = 7
_MODULES = {
    "registered": "`custom_op`, with a fake kernel, autograd and autocast",
    "bare": "`custom_op`, with no registrations",
    "generated": "opgen, `abi: python`",
}
_KERNEL = """
def {name}(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y
"""
_CUSTOM_OP = '\n@torch.library.custom_op("peer::{name}", mutates_args=())' + _KERNEL
_REGISTRATIONS = """
@{name}.register_fake
def {name}_fake(x, y):
    return torch.empty_like(x)

def {name}_save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)

def {name}_backward(ctx, grad):
    x, y = ctx.saved_tensors
    return grad * y, grad * x

{name}.register_autograd({name}_backward, setup_context={name}_save)
{name}.register_autocast("cpu", torch.float32)
"""
_TIMED = """
import time
import torch
start = time.perf_counter()
import {module}
print(time.perf_counter() - start)
"""


def imports(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = _write_modules(Path(scratch))
        turns = [[_seconds(module, folder) for module in _MODULES] for _ in range(_RUNS)]
    times = list(map(statistics.median, zip(*turns, strict=True)))
    print_header(f"Importing {_OPS} ops", "", "time", "x with registrations", "x with none")
    for title, time in zip(_MODULES.values(), times, strict=True):
        print_row(title, duration(time), *(f"{time / peer:.2f}" for peer in times[:2]))


def _write_modules(project: Path) -> Path:
    """The folder that holds them all, compiled to .pyc."""
    names = [f"mul{index}" for index in range(_OPS)]
    (folder := project / "python").mkdir()
    sources = {"kernels": _KERNEL, "bare": _CUSTOM_OP, "registered": _CUSTOM_OP + _REGISTRATIONS}
    for module, source in sources.items():
        definitions = "".join(source.format(name=name) for name in names)
        (folder / f"{module}.py").write_text(f"import torch\n{definitions}")
    entries = "".join(with_python_kernel(ENTRY.format(name=n), f"kernels:{n}") for n in names)
    (project / "ops.yaml").write_text(f"namespace: generated\nabi: python\nops:{entries}")
    opgen(project, "build")
    run(folder, sys.executable, "-m", "compileall", "-q", ".")
    return folder


def _seconds(module: str, folder: Path) -> float:
    command = [sys.executable, "-c", _TIMED.format(module=module)]
    return float(subprocess.check_output(command, cwd=folder))
