"""opgen_vision's kernels beside torchvision's."""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import re
from pathlib import Path
from statistics import geometric_mean

import torch
import torchvision

import opgen_vision
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import OPS, Work, work
from opgen.verify.bench.memory import peak_bytes
from opgen.verify.bench.timing import duration, seconds

LIBRARIES = (opgen_vision, torchvision.ops)


def standard(device: str) -> None:
    columns = ("forward", "torchvision", "times faster")
    print_header("Kernels", "op", *columns, "backward", *columns[1:])
    ratios = []
    for op in OPS:
        cells = []
        for ours, theirs in _times(work(op, device)):
            ratios.append(theirs / ours)
            cells += [duration(ours), duration(theirs), f"{ratios[-1]:.1f}"]
        print_row(op, *cells, *[""] * (6 - len(cells)))
    print(f"\nThe geometric mean is {geometric_mean(ratios):.1f}, and the least {min(ratios):.1f}.")


def variants(device: str) -> None:
    titles = ("another shape", "channels last", "bfloat16", "one small box", "10 x the boxes")
    print_header("Other inputs: times faster than torchvision, forward / backward", "op", *titles)
    for op in OPS:
        plain = work(op, device)
        count = len(plain.tensors.get("boxes", ()))
        last = plain.changed(
            lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t
        )
        print_row(
            op,
            _ratios(work(op, device, is_nearby=True)),
            _ratios(last) if op != "nms" else "",
            # torchvision has no bfloat16 kernels, so it keeps float32.
            _ratios(plain.changed(torch.Tensor.bfloat16), plain),
            _ratios(work(op, device, boxes=1)) if count else "",
            _ratios(work(op, device, boxes=10 * count)) if count else "",
        )


def _times(ours: Work, theirs: Work | None = None) -> list[list[float]]:
    pairs = list(zip((ours, theirs or ours), LIBRARIES, strict=True))
    budget = 2.0 if ours.device == "cpu" else 0.3
    times = [seconds([one.forward(library) for one, library in pairs], budget, ours.device)]
    if ours.op != "nms":
        times.append(
            seconds([one.backward(library) for one, library in pairs], budget, ours.device)
        )
    return times


def _ratios(ours: Work, theirs: Work | None = None) -> str:
    return " / ".join(f"{b / a:.1f}" for a, b in _times(ours, theirs))


def memory(device: str) -> None:
    print_header("Peak memory of forward and backward", "op", "ours", "torchvision", "ratio")
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or freed memory would hide what is used next
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for op in OPS:
            ours, theirs = (
                _peak_bytes(op, device, index)
                if device == "cuda"
                else pool.apply(_peak_bytes, (op, device, index))
                for index in (0, 1)
            )
            print_row(op, f"{ours / 1e6:.1f} MB", f"{theirs / 1e6:.1f} MB", f"{ours / theirs:.2f}")


def _peak_bytes(op: str, device: str, index: int) -> int:
    """Beyond the inputs, in a fresh process, after a small call has paged the code in."""

    def run(one: Work) -> None:
        (one.forward if op == "nms" else one.backward)(LIBRARIES[index])()

    def status(field: str) -> int:
        found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
        assert found is not None
        return int(found[1]) * 1024

    full = work(op, device, boxes=100_000 if op == "nms" else None)  # or it is too little to see
    small = work(op, device, boxes=20)
    run(small.changed(lambda t: t[..., :8, :8].contiguous() if t.dim() == 4 else t))
    if device == "cuda":
        return peak_bytes(lambda: run(full), device)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run(full)
    return status("VmHWM") - before


def openvino(device: str) -> None:
    if device != "cpu" or importlib.util.find_spec("openvino") is None:
        print("\nOpenVINO is left out: it runs on the CPU, after `pip install openvino`.")
        return
    from benchmarks.openvino_peer import compiled

    print_header("Forward, beside OpenVINO", "op", "ours", "OpenVINO", "times faster")
    for op in ("roi_align", "roi_pool", "deform_conv2d", "nms"):
        one = work(op, device)
        ours, theirs = seconds([one.forward(opgen_vision), compiled(one)])
        print_row(op, duration(ours), duration(theirs), f"{theirs / ours:.1f}")
        if op == "roi_pool":
            learning = one.changed(lambda tensor: tensor.detach().requires_grad_())
            ours, theirs = seconds([learning.forward(opgen_vision), compiled(one)])
            print_row(f"{op}, with argmax", *map(duration, (ours, theirs)), f"{theirs / ours:.1f}")
