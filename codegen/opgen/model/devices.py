"""The devices that `dispatch` takes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    key: str  # the dispatch key
    type: str  # as in torch.device
    stub_suffix: str = ""  # without one, opgen names no kernel: `dispatch` must map the key
    macro: str = ""  # that a build defines if it compiles this device's kernels; else all do


DEVICES = {
    "CPU": Device("CPU", "cpu", stub_suffix="cpp"),
    "CUDA": Device("CUDA", "cuda", stub_suffix="cu", macro="OPGEN_WITH_CUDA"),
    "XPU": Device("XPU", "xpu"),
    "MPS": Device("MPS", "mps"),
    "PrivateUse1": Device("PrivateUse1", "privateuseone"),
}
DEFAULT_KEYS = tuple(key for key, device in DEVICES.items() if device.stub_suffix)
