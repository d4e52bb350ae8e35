"""Decides whether to build CUDA kernels, and with which toolkit."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from .architectures import choose_architectures
from .manifest import BuildError, Manifest
from .programs import nvcc_flags, output_of
from .sources import needs_cuda
from .torch_install import Torch


@dataclass(frozen=True)
class Cuda:
    nvcc: Path
    include_dirs: list[Path]
    library_dirs: list[Path]
    architecture_flags: list[str]

    @property
    def runtime_flags(self) -> list[str]:
        """The flags that link the CUDA runtime. pip's copy has only a versioned file name."""
        shared = [path for at in self.library_dirs for path in sorted(at.glob("libcudart.so*"))]
        return [f"-l:{shared[0].name}"] if shared else ["-lcudart_static", "-ldl", "-lrt"]


class _Unavailable(Exception):
    pass


def cuda_mode() -> str:
    mode = os.environ.get("OPGEN_CUDA", "").lower() or "auto"
    mode = {"1": "on", "0": "off"}.get(mode, mode)
    if mode not in ("auto", "on", "off"):
        raise BuildError(f"OPGEN_CUDA is '{mode}'. Set it to auto, on or off.")
    return mode


def choose_cuda(manifest: Manifest, torch: Torch) -> tuple[Cuda | None, str]:
    """The choice, and a sentence that says why."""
    mode = cuda_mode()
    if mode == "off":
        return None, "CUDA is off: OPGEN_CUDA=off"
    if not needs_cuda(manifest):
        return None, "CUDA is off: the project has no CUDA kernel to compile"
    try:
        nvcc, version = _find_nvcc(torch)
    except _Unavailable as why:
        if mode == "on":
            raise BuildError(f"OPGEN_CUDA=on, but {why}.") from None
        return None, f"CUDA is off: {why}"
    architectures, gpus = choose_architectures(
        nvcc, nvcc_flags(manifest), torch, manifest.build_dir
    )
    steps = output_of(nvcc, "--dryrun", "-c", "x.cu")
    # ATen/cuda includes cusparse.h, which a small toolkit lacks and pip's torch brings.
    includes = _folders(steps, "-I") + torch.beside("nvidia/*/include")
    libraries = _folders(steps, "-L") + torch.beside("nvidia/*/lib")
    cuda = Cuda(nvcc, includes, libraries, architectures)
    return cuda, f"CUDA is on: {nvcc} is {version}, which suits torch; building for {gpus}"


def _find_nvcc(torch: Torch) -> tuple[Path, str]:
    if torch.cuda is None:
        raise _Unavailable(f"torch {torch.version} is not a CUDA build")
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        candidates, where = [Path(home, "bin", "nvcc")], f"in CUDA_HOME ({home})"
    else:
        on_path = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")
        candidates, where = [on_path, *torch.beside("nvidia/*/bin/nvcc")], "on PATH"
    problem = f"there is no working nvcc {where}"
    for nvcc in candidates:
        if release := re.search(r"release (\d+\.\d+)", output_of(nvcc, "--version")):
            if release[1].split(".")[0] == torch.cuda.split(".")[0]:
                return nvcc, release[1]
            problem = f"nvcc is {release[1]} and torch was built with CUDA {torch.cuda}"
    raise _Unavailable(problem)


def _folders(steps: str, flag: str) -> list[Path]:
    """The folders that nvcc adds by itself. Each packager lays out a toolkit differently."""
    settings = re.findall(r"^#\$ (?:INCLUDES|SYSTEM_INCLUDES|LIBRARIES)=(.*)", steps, re.MULTILINE)
    words = shlex.split(" ".join(settings).replace('"-isystem" "', '"-I'))
    return [Path(word[2:]).resolve() for word in words if word.startswith(flag)]
