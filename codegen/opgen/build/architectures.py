"""Chooses the GPUs to build for, as `torch.utils.cpp_extension` does where it has an answer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from opgen.model.archs import Architecture

from .files import write_if_changed
from .gpus import visible_gpus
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
_NAMES_CODE = re.compile(r"(-code|--gpu-code)([= ]|$)")


def choose_architectures(
    nvcc: Path, flags: Sequence[str], torch: Torch, folder: Path
) -> tuple[list[str], str]:
    """Return the flags to add to the user's `flags`, and a description of what they build."""
    if any(map(_NAMES_ONE.match, flags)):
        return [], "the GPUs that your nvcc flags name"
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if listed not in ("", "native"):
        return gencode_flags(listed), f"{listed} (from TORCH_CUDA_ARCH_LIST)"
    known = _numbers(output_of(nvcc, "--list-gpu-arch"))
    found = visible_gpus()
    too_old = {n for n in found if all(n < other for other in known)}
    if usable := set(found) - too_old:
        # A GPU that is newer than the toolkit runs its PTX.
        numbers = {max(other for other in known if other <= n) for n in usable}
        without = f", without {_listed(too_old)}, which nvcc doesn't support" if too_old else ""
        why = f"the GPUs here{without}"
    else:
        numbers = _numbers(_built_into(torch, folder)) & known
        lack = "nvcc supports no visible GPU" if found else "no GPU is visible"
        why = f"as torch is, since {lack}; TORCH_CUDA_ARCH_LIST can name fewer"
        if not numbers:
            raise BuildError(f"{lack}, and torch names none. Set TORCH_CUDA_ARCH_LIST.")
    listed = f"{_listed(numbers)}+PTX"
    return gencode_flags(listed), f"{listed} ({why})"


def serves_a_gpu_of(archs: Sequence[str], flags: Sequence[str]) -> bool:
    """Whether code for `archs` runs on a GPU that nvcc's flags name. `-arch=all` names any."""
    named = _numbers(" ".join(_split_architectures(flags)[0]))
    parsed = list(filter(None, map(Architecture.parse, archs)))
    return not named or any(arch.runs_on(number) for arch in parsed for number in named)


def without_architectures(flags: Sequence[str]) -> list[str]:
    return _split_architectures(flags)[1]


def _split_architectures(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags that choose GPUs, with their values, and the other flags."""
    chosen: list[str] = []
    others: list[str] = []
    takes_value = False
    for flag in flags:
        named = _NAMES_ONE.match(flag) or _NAMES_CODE.match(flag)
        (chosen if named or takes_value else others).append(flag)
        takes_value = bool(named and not named[2])
    return chosen, others


def _listed(numbers: set[int]) -> str:
    return ";".join(f"{n // 10}.{n % 10}" for n in sorted(numbers))


def _numbers(text: str) -> set[int]:
    return set(map(int, re.findall(r"(?:sm|compute)_(\d+)", text)))


def _built_into(torch: Torch, folder: Path) -> str:
    """Ask torch which GPUs it was built for. That takes an import, so the answer is saved."""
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
        if (arch := Architecture.parse(entry)) is None:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST holds '{entry}'. Write it like '8.0;9.0+PTX'.")
        number = f"{arch.number}{arch.suffix}"
        kinds = ("sm", "compute") if arch.has_ptx else ("sm",)
        flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
    return list(dict.fromkeys(flags))
