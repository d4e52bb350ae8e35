"""What the derivative of a mutating op costs, and what a derived one does."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.projects import build_and_import
from benchmarks.tables import print_header, print_row
from opgen.verify.bench.memory import peak_bytes
from opgen.verify.bench.timing import duration, seconds

_WRITE = """
  - func: scale_(Tensor(a!) x, Tensor w) -> ()
    dispatch: {dispatch}
    dtypes: [float32]
    tensors: {{"x, w": "T[...]"}}
    derivatives:
      x: grad * w
      w: grad * x
"""
# Each is torch's own `mul_`, as the peer's kernel is.
_KERNELS = {
    "native": "void scale_(at::Tensor& x, const at::Tensor& w) { x.mul_(w); }",
    "stable": """void scale_(torch::stable::Tensor& x, const torch::stable::Tensor& w) {
  StableIValue stack[] = {torch::stable::detail::from(x), torch::stable::detail::from(w)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::mul_", "Tensor", stack, TORCH_ABI_VERSION));
  torch::stable::detail::to<torch::stable::Tensor>(stack[0]);
}""",
}
_PRODUCT = """
  - func: {name}(Tensor x, Tensor w) -> Tensor
    dispatch: {{CPU: "torch:mul"}}
    tensors: {{"x, w, result": "T[...]"}}
    batchable: [...]
    {keys}
"""
_FORMULAS = "derivatives: {x: grad * w, w: grad * x}\n    tangents: "
_SOURCES = {
    "written": _FORMULAS + "{result: x_t * w + x * w_t}",
    "auto": _FORMULAS + "auto",
    "reference": "reference: torch:mul\n    fallback: [derivatives]",
}
_SIZES = (4, 1 << 20)


def python_kernel(x: torch.Tensor, w: torch.Tensor) -> None:
    x.mul_(w)


def _built_write(folder: Path, abi: str) -> Any:
    package = f"write_{abi}"
    header = f"namespace: {package}\nabi: {abi}\n" + "kernel_api: stable\n" * (abi == "stable")
    dispatch = "[CPU]" if abi in _KERNELS else f"{{CPU: '{__name__}:python_kernel'}}"
    (folder / "csrc/cpu").mkdir(parents=True)
    (folder / "ops.yaml").write_text(f"{header}ops:{_WRITE.format(dispatch=dispatch)}")
    if abi in _KERNELS:
        include = '#include "../generated/kernels/scale_.h"'
        source = f"{include}\nnamespace {package}::cpu {{\n{_KERNELS[abi]}\n}}\n"
        (folder / "csrc/cpu/scale_.cpp").write_text(source)
    return build_and_import(folder, package).scale_


def _peer() -> Any:
    custom_op = torch.library.custom_op("write_peer::scale_", python_kernel, mutates_args=["x"])

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(x.clone() if ctx.needs_input_grad[1] else None, w)
            custom_op(x, w)
            ctx.mark_dirty(x)
            return x

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> Any:
            (x, w), (needs_x, needs_w) = ctx.saved_tensors, ctx.needs_input_grad
            return grad * w if needs_x else None, grad * x if needs_w else None

    return Scale.apply


def _write_and_backward(function: Any, x: torch.Tensor, w: torch.Tensor, is_view: bool) -> None:
    written = x.clone()
    function(written[:] if is_view else written, w)
    torch.autograd.grad(written, (x, w) if w.requires_grad else x, x)


def writes(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ours = {abi: _built_write(Path(scratch, abi), abi) for abi in (*_KERNELS, "python")}
    rivals = [_peer(), *ours.values()]
    columns = [f"`{abi}`, {what}" for what in ("time", "memory") for abi in ours]
    print_header("A write and its backward, x the peer", "", "elements", "peer", *columns)
    cases = {"both gradients": (True, False), "only x": (False, False), "a view": (True, True)}
    for title, (trains_w, is_view) in cases.items():
        for size in _SIZES:
            x, w = torch.rand(size, requires_grad=True), torch.rand(size, requires_grad=trains_w)
            calls = [partial(_write_and_backward, one, x, w, is_view) for one in rivals]
            times, peaks = seconds(calls), [peak_bytes(call, "cpu") for call in calls]
            ratios = (f"{one / found[0]:.2f}" for found in (times, peaks) for one in found[1:])
            print_row(title, f"{size:,}", duration(times[0]), *ratios)


def _gradients(op: Any, x: torch.Tensor) -> None:
    torch.autograd.grad(op(x, x), x, x)


def _tangent(op: Any, x: torch.Tensor) -> None:
    torch.func.jvp(op, (x.detach(),) * 2, (x.detach(),) * 2)


def derived(_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        entries = "".join(_PRODUCT.format(name=name, keys=keys) for name, keys in _SOURCES.items())
        Path(scratch, "ops.yaml").write_text(f"namespace: derived\nabi: python\nops:{entries}")
        package = build_and_import(Path(scratch), "derived")
    print_header("Derived derivatives", "", "elements", "written", "`auto`, x", "reference, x")
    for title, work in (("forward and backward", _gradients), ("`torch.func.jvp`", _tangent)):
        for size in _SIZES:
            x = torch.rand(size, requires_grad=True)
            written, *others = seconds([partial(work, getattr(package, n), x) for n in _SOURCES])
            print_row(
                title, f"{size:,}", duration(written), *(f"{t / written:.2f}" for t in others)
            )
