"""Chooses the GPUs to build for, as `torch.utils.cpp_extension` does where it has an answer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .files import write_if_changed
from .manifest import BuildError
from .programs import output_of
from .torch_install import Torch

_NAMED = {
    "Kepler+Tesla": "3.7", "Kepler": "3.5+PTX", "Maxwell+Tegra": "5.3", "Maxwell": "5.0;5.2+PTX",
    "Pascal": "6.0;6.1+PTX", "Volta+Tegra": "7.2", "Volta": "7.0+PTX", "Turing": "7.5+PTX",
    "Ampere+Tegra": "8.7", "Ampere": "8.0;8.6+PTX", "Ada": "8.9+PTX", "Hopper": "9.0+PTX",
    "Blackwell+Tegra": "11.0", "Blackwell": "10.0;10.3;12.0;12.1+PTX", "Rubin": "10.7+PTX",
}  # fmt: skip
_NAMES_ONE = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture)([= ]|$)")


def choose_architectures(
    nvcc: Path, flags: Sequence[str], torch: Torch, folder: Path
) -> tuple[list[str], str]:
    """Flags to add to the user's `flags`, and words for what they build."""
    if any(map(_NAMES_ONE.match, flags)):
        return [], "the GPUs that your nvcc flags name"
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if listed not in ("", "native"):
        return gencode_flags(listed), f"{listed} (from TORCH_CUDA_ARCH_LIST)"
    known = _numbers(output_of(nvcc, "--list-gpu-arch"))
    if found := _visible_gpus():
        # A GPU that is newer than the toolkit runs its PTX.
        numbers, why = {min(n, max(known, default=n)) for n in found}, "the GPUs here"
    else:
        numbers = _numbers(_built_into(torch, folder)) & known
        why = "as torch is, since no GPU is visible; TORCH_CUDA_ARCH_LIST can name fewer"
    if not numbers:
        raise BuildError("no GPU is visible, and torch names none. Set TORCH_CUDA_ARCH_LIST.")
    listed = ";".join(f"{n // 10}.{n % 10}" for n in sorted(numbers)) + "+PTX"
    return gencode_flags(listed), f"{listed} ({why})"


def _visible_gpus() -> list[int]:
    # nvidia-smi numbers GPUs in another order than CUDA does, so it is all of them or none.
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return []
    listed = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return [int(a + b) for a, b in re.findall(r"^(\d+)\.(\d)$", listed, re.MULTILINE)]


def _numbers(text: str) -> set[int]:
    return set(map(int, re.findall(r"(?:sm|compute)_(\d+)", text)))


def _built_into(torch: Torch, folder: Path) -> str:
    """Only an import tells, so the answer is kept for the rebuilds."""
    memo = folder / f"torch-{torch.version}-cuda-{torch.cuda}-architectures.txt"
    if memo.is_file():
        return memo.read_text("utf-8")
    # `torch.cuda.get_arch_list` is empty without a GPU.
    if _numbers(text := torch.evaluate("torch._C._cuda_getArchFlags()")):
        write_if_changed(memo, text.encode())
    return text


def gencode_flags(architectures: str) -> list[str]:
    flags = []
    for entry in re.findall(r"[^;,\s]+", architectures):
        if entry in _NAMED:
            flags += gencode_flags(_NAMED[entry])
            continue
        parts = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if parts is None:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST holds '{entry}'. Write it like '8.0;9.0+PTX'.")
        number = parts[1] + parts[2]
        kinds = ("sm", "compute") if parts[3] else ("sm",)
        flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    return list(dict.fromkeys(flags))
