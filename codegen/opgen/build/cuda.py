"""Decides whether to build CUDA kernels, with which toolkit, and for which GPUs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .manifest import BuildError
from .torch_install import Torch

BASE_ARCHITECTURE = 75
_NAMED = {
    "Maxwell": "5.0;5.2+PTX", "Pascal": "6.0;6.1+PTX", "Volta": "7.0+PTX", "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX", "Ada": "8.9+PTX", "Hopper": "9.0+PTX", "Blackwell": "10.0;12.0+PTX",
}  # fmt: skip


@dataclass(frozen=True)
class Cuda:
    nvcc: Path
    root: Path
    architecture_flags: list[str]


class _Unavailable(Exception):
    pass


def choose_cuda(torch: Torch, is_needed: bool) -> tuple[Cuda | None, str]:
    """The choice, and a sentence that says why."""
    mode = os.environ.get("OPGEN_CUDA", "").lower() or "auto"
    mode = {"1": "on", "0": "off"}.get(mode, mode)
    if mode not in ("auto", "on", "off"):
        raise BuildError(f"OPGEN_CUDA is '{mode}'. Set it to auto, on or off.")
    if mode == "off":
        return None, "CUDA is off: OPGEN_CUDA=off"
    if not is_needed:
        return None, "CUDA is off: the project has no CUDA kernel to compile"
    try:
        nvcc, version = _find_nvcc(torch)
    except _Unavailable as why:
        if mode == "on":
            raise BuildError(f"OPGEN_CUDA=on, but {why}.") from None
        return None, f"CUDA is off: {why}"
    architectures, source = _architectures(nvcc)
    cuda = Cuda(nvcc, _toolkit_root(nvcc), _gencode_flags(architectures))
    return cuda, f"CUDA is on: nvcc {version} suits torch; building for {architectures} ({source})"


def _output(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr if done.returncode == 0 else ""


def _find_nvcc(torch: Torch) -> tuple[Path, str]:
    if torch.cuda is None:
        raise _Unavailable(f"torch {torch.version} is not a CUDA build")
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        nvcc, where = Path(home, "bin", "nvcc"), f"in CUDA_HOME ({home})"
    else:
        nvcc, where = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"), "on PATH"
    release = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
    if release is None:
        raise _Unavailable(f"there is no working nvcc {where}")
    if release[1].split(".")[0] != torch.cuda.split(".")[0]:
        raise _Unavailable(f"nvcc is {release[1]} and torch was built with CUDA {torch.cuda}")
    return nvcc, release[1]


def _toolkit_root(nvcc: Path) -> Path:
    # The nvcc on PATH may be a script that calls the real one.
    top = re.search(r"^#\$ TOP=(.+)$", _output(nvcc, "--dryrun", "-c", "x.cu"), re.MULTILINE)
    return Path(top[1]).resolve() if top else nvcc.resolve().parents[1]


def _architectures(nvcc: Path) -> tuple[str, str]:
    if listed := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip():
        return listed, "from TORCH_CUDA_ARCH_LIST"
    known = [int(n) for n in re.findall(r"compute_(\d+)", _output(nvcc, "--list-gpu-arch"))]
    visible = _output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    found = [int(a + b) for a, b in re.findall(r"^(\d+)\.(\d)$", visible, re.MULTILINE)]
    if found:
        # A GPU that is newer than the toolkit runs its PTX.
        numbers, source = sorted({min(n, max(known, default=n)) for n in found}), "the GPUs here"
    else:
        numbers = [min((n for n in known if n >= BASE_ARCHITECTURE), default=BASE_ARCHITECTURE)]
        source = "no GPU is visible and TORCH_CUDA_ARCH_LIST is not set"
    return ";".join(f"{n // 10}.{n % 10}" for n in numbers) + "+PTX", source


def _gencode_flags(architectures: str) -> list[str]:
    flags = []
    for entry in re.findall(r"[^;,\s]+", architectures):
        if entry in _NAMED:
            flags += _gencode_flags(_NAMED[entry])
            continue
        parts = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if parts is None:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST holds '{entry}'. Write it like '8.0;9.0+PTX'.")
        number = parts[1] + parts[2]
        kinds = ("sm", "compute") if parts[3] else ("sm",)
        flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    return list(dict.fromkeys(flags))
