"""One product of two tensors, made into an op in each of the ways that `calls` compares."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from benchmarks.projects import ENTRY, build_and_import, opgen, with_python_kernel

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

PYTHON_TARGET = "abi: python"
CPP_TARGETS = {
    "kernel_api: aten": "",
    "kernel_api: stable": "kernel_api: stable",
    "abi: stable": "kernel_api: stable\nabi: stable",
}
_BODY = """
  const float* xs = x.const_data_ptr<float>();
  const float* ys = y.const_data_ptr<float>();
  float* products = out.mutable_data_ptr<float>();
  for (int64_t i = 0, n = out.numel(); i < n; ++i) products[i] = xs[i] * ys[i];
"""
_ENTRY = ENTRY.format(name="mul")
_SELF_CALLING_ENTRY = re.sub(r"grad \* (\w)", r"again(grad, \1)", ENTRY.format(name="again"))
# A library's ops last only as long as it does.
_LIBRARY = torch.library.Library("bench_raw", "FRAGMENT")


@dataclass(frozen=True)
class Rival:
    """The ways to call one product. A way that it lacks is None."""

    name: str
    function: Product  # What its users call.
    overload: Product | None = None  # Its entry in torch.ops.
    traceable: Product | None = None
    differentiable: Product | None = None
    self_calling: Product | None = None  # A twin whose backward calls the twin.


def python_kernel(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y


def _fake_kernel(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


def _complete(name: str, function: Product, overload: Product, self_calling: Product) -> Rival:
    return Rival(name, function, overload, function, function, self_calling)


def built_in() -> Rival:
    return _complete("`torch.mul`", torch.mul, torch.ops.aten.mul.Tensor, torch.mul)


@cache
def custom_op() -> Rival:
    def save(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs)

    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = ctx.saved_tensors
        return grad * y, grad * x

    def backward_again(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = ctx.saved_tensors
        return again(grad, y), again(grad, x)

    mul = torch.library.custom_op("bench_peer::mul", python_kernel, mutates_args=())
    again = torch.library.custom_op("bench_peer::again", python_kernel, mutates_args=())
    for op, formula in ((mul, backward), (again, backward_again)):
        op.register_fake(_fake_kernel)
        op.register_autograd(formula, setup_context=save)
    return _complete("`custom_op`", mul, torch.ops.bench_peer.mul.default, again)


@cache
def raw_library() -> Rival:
    _LIBRARY.define("mul(Tensor x, Tensor y) -> Tensor")
    _LIBRARY.impl("mul", python_kernel, "CPU")
    torch.library.register_fake("bench_raw::mul", _fake_kernel, lib=_LIBRARY)
    op = torch.ops.bench_raw.mul.default
    return Rival("`Library.define` and `impl`", op, overload=op, traceable=op)


def hand_written(folder: Path) -> list[Rival]:
    source, flags = str(Path(__file__).with_name("hand_written.cpp")), ["-O3", "-DNDEBUG"]
    module: Any = cpp_extension.load("by_hand", source, flags, build_directory=str(folder))
    torch.library.register_fake("bench_by_hand::mul", _fake_kernel)
    op = torch.ops.bench_by_hand.mul.default
    return [
        Rival("hand-written C++", op, overload=op, traceable=op, differentiable=op),
        Rival("pybind11", module.mul),
    ]


def generated_in_python(folder: Path, package: str) -> Rival:
    entries = with_python_kernel(_ENTRY + _SELF_CALLING_ENTRY, f"{__name__}:python_kernel")
    _write_project(folder / package, PYTHON_TARGET, entries)
    return _built(folder / package, PYTHON_TARGET)


def generated_in_cpp(folder: Path, package: str, target: str) -> Rival:
    twin = _SELF_CALLING_ENTRY.replace("[CPU]", f"{{CPU: {package}::cpu::mul}}")
    _write_project(project := folder / package, CPP_TARGETS[target], _ENTRY + twin)
    opgen(project, "generate")
    kernel = project / "csrc/cpu/mul.cpp"
    kernel.write_text(re.sub(r"\n  opgen::not_implemented.*\n", _BODY, kernel.read_text()))
    return _built(project, target)


def _write_project(project: Path, options: str, entries: str) -> None:
    project.mkdir()
    (project / "ops.yaml").write_text(f"namespace: {project.name}\n{options}\nops:{entries}")


def _built(project: Path, target: str) -> Rival:
    build_and_import(project, project.name)
    return imported(project.name, target)


def imported(package: str, target: str) -> Rival:
    """The rival of a package that is built already, and on `sys.path`."""
    module = importlib.import_module(package)
    overload = getattr(torch.ops, package).mul.default
    return _complete(f"opgen, `{target}`", module.mul, overload, module.again)
