"""The commands that compile and link a project."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opgen.targets import OLDEST_TORCH, TARGETS, Target

from .cuda import Cuda
from .manifest import BuildError, Manifest
from .torch_install import Torch

_STABLE_TARGET = "-DTORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH)

# torch builds its own extensions so, and existing kernels count on it.
_HALF_MACROS = (
    "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__",
)  # fmt: skip


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} can't be split into words: {error}.") from None


@dataclass(frozen=True)
class Toolchain:
    manifest: Manifest
    torch: Torch
    cuda: Cuda | None

    @property
    def target(self) -> Target:
        return TARGETS[self.manifest.abi]

    @cached_property
    def compiler(self) -> list[str]:
        compiler = _words("CXX") or ["c++"]
        if not shutil.which(compiler[0]):
            raise BuildError(f"there is no C++ compiler '{compiler[0]}'. Install g++, or set CXX.")
        return compiler

    @cached_property
    def launcher(self) -> list[str]:
        is_used_already = "ccache" in str(shutil.which(self.compiler[0]))
        return ["ccache"] if shutil.which("ccache") and not is_used_already else []

    @cached_property
    def version(self) -> str:
        command = [*self.compiler, "--version"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    @property
    def is_gcc(self) -> bool:
        return "Free Software Foundation" in self.version

    @property
    def can_precompile(self) -> bool:
        return self.is_gcc and not shutil.which("ccache")

    def _preprocessor_flags(self) -> list[str]:
        python = Path(sysconfig.get_path("include"))
        if not (python / "Python.h").is_file():
            raise BuildError(f"Python.h is not in {python}. Install python3-dev, or its like.")
        include = self.torch.folder / "include"
        system = [include, include / "torch/csrc/api/include", python]
        if self.cuda:
            # ATen/cuda includes cusparse.h, which a small toolkit lacks and pip's torch brings.
            beside_torch = sorted(self.torch.folder.parent.glob("nvidia/*/include"))
            system += [self.cuda.root / "include", *beside_torch]
        return [
            "-std=c++20",
            *([_STABLE_TARGET] if self.target.uses_stable_abi else []),
            f"-I{self.manifest.root / 'csrc'}",
            *(f"-I{self.manifest.root / f}" for f in self.manifest.options["include_dirs"]),
            *(word for folder in system for word in ("-isystem", str(folder))),
        ]

    def _options(self, key: str) -> list[str]:
        return [word for flag in self.manifest.options[key] for word in _split_flag(flag)]

    def cxx(self, *flags: str, with_options: bool = True) -> list[str]:
        return [
            *self.launcher,
            *self.compiler,
            *self._preprocessor_flags(),
            *("-iquote", str(self.manifest.root)),
            *("-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wall"),
            *flags,
            *(self._options("cxx_flags") if with_options else []),
            *_words("CXXFLAGS"),
        ]

    @property
    def cuda_macros(self) -> list[str]:
        macros = ["OPGEN_WITH_CUDA", "USE_CUDA", *self.manifest.options["cuda_defines"]]
        return [f"-D{macro}" for macro in macros] if self.cuda else []

    @property
    def openmp(self) -> list[str]:
        # Without it, at::parallel_for runs on one thread. The stable one needs no flag.
        return ["-fopenmp"] if self.is_gcc and self.manifest.kernel_api == "aten" else []

    def nvcc(self) -> list[str]:
        assert self.cuda is not None
        host = [word for word in _words("CXX") if word[0] != "-" and "cache" not in Path(word).name]
        return [
            *self.launcher,
            str(self.cuda.nvcc),
            *(["-ccbin", host[-1]] if host else []),
            *self._preprocessor_flags(),
            *("-O3", "--expt-relaxed-constexpr", "--extended-lambda"),
            "-Xcompiler=-fPIC,-fvisibility=hidden",
            *self.cuda_macros,
            *_HALF_MACROS,
            *self.cuda.architecture_flags,
            *self._options("nvcc_flags"),
            *_words("CUDAFLAGS"),
        ]

    def libraries(self, *of_torch: str) -> list[str]:
        options = self.manifest.options
        folders = [self.manifest.root / folder for folder in options["library_dirs"]]
        flags = [f"-Wl,-rpath,{folder}" for folder in folders]
        folders.append(self.torch.folder / "lib")
        names = [*options["libraries"], *of_torch, "torch_cpu", "c10"]
        if self.cuda:
            toolkit = [self.cuda.root / "lib64", self.cuda.root / "lib"]
            is_shared = any((folder / "libcudart.so").exists() for folder in toolkit)
            names += ["torch_cuda", "c10_cuda"]
            names += ["cudart"] if is_shared else ["cudart_static", "dl", "rt"]
            folders += toolkit
        flags += [f"-L{folder}" for folder in folders]
        return [*flags, "-Wl,--as-needed", *(f"-l{name}" for name in names), *_words("LDFLAGS")]


def _split_flag(flag: str) -> list[str]:
    """`-Xptxas -v` is two words; `-DNAME="a b"` is one."""
    first, _, rest = flag.partition(" ")
    return [first, rest.strip()] if rest.strip() and not first.startswith(("-D", "-I")) else [flag]
