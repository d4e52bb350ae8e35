"""The commands that compile and link a project."""

from __future__ import annotations

import re
import shutil
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opgen.model.targets import STABLE_MACRO, TARGETS, Target

from .cuda import Cuda
from .kernel_builds import OwnFiles, usual_nvcc_flags
from .manifest import BuildError, Manifest
from .programs import flags_of, output_of, words_of
from .torch_install import Torch

# torch builds its own extensions so, and existing kernels count on it.
_HALF_MACROS = (
    "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__",
)  # fmt: skip


@dataclass(frozen=True)
class Toolchain:
    manifest: Manifest
    torch: Torch
    cuda: Cuda | None
    own_files: Sequence[OwnFiles] = ()

    @property
    def target(self) -> Target:
        return TARGETS[self.manifest.abi]

    @cached_property
    def compiler(self) -> list[str]:
        compiler = words_of("CXX") or ["c++"]
        if not shutil.which(compiler[0]):
            raise BuildError(f"there is no C++ compiler '{compiler[0]}'. Install g++, or set CXX.")
        return compiler

    @cached_property
    def launcher(self) -> list[str]:
        is_used_already = "ccache" in str(shutil.which(self.compiler[0]))
        return ["ccache"] if shutil.which("ccache") and not is_used_already else []

    @cached_property
    def version(self) -> str:
        return output_of(*self.compiler, "--version")

    @property
    def is_gcc(self) -> bool:
        return "Free Software Foundation" in self.version

    @property
    def can_precompile(self) -> bool:
        return self.is_gcc and not shutil.which("ccache")

    @property
    def lazy_collection(self) -> list[str]:
        # GCC otherwise spends a sixth of its time looking for garbage among torch's templates.
        return ["--param=ggc-min-heapsize=1000000"] if self.is_gcc else []

    @property
    def _search_path(self) -> list[str]:
        folders = ("csrc", *self.manifest.options["include_dirs"])
        return [f"-I{self.manifest.root / folder}" for folder in folders]

    @property
    def includes(self) -> list[str]:
        return [*self._search_path, "-iquote", str(self.manifest.root)]

    def for_any_project(self, command: list[str]) -> list[str]:
        """Add the project's folders only if a flag names a header, as they prevent sharing."""
        names_a_header = any(re.match("--?(include|imacros)", word) for word in command)
        return [*command, *self.includes] if names_a_header else command

    def _preprocessor_flags(self) -> list[str]:
        python = Path(sysconfig.get_path("include"))
        if not (python / "Python.h").is_file():
            raise BuildError(f"Python.h is not in {python}. Install python3-dev, or its like.")
        system = [*self.torch.include_dirs, python, *(self.cuda.include_dirs if self.cuda else [])]
        # Named again, this folder would come before the C++ library's own, and break it.
        system = [folder for folder in system if folder != Path("/usr/include")]
        return [
            "-std=c++20",
            *(["-D{}={}".format(*STABLE_MACRO)] if self.target.uses_stable_abi else []),
            *(word for folder in system for word in ("-isystem", str(folder))),
        ]

    def cxx(self, *flags: str, with_options: bool = True) -> list[str]:
        return [
            *self.launcher,
            *self.compiler,
            *self._preprocessor_flags(),
            *("-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wall"),
            *flags,
            *(flags_of(self.manifest, "cxx_flags") if with_options else []),
            *words_of("CXXFLAGS"),
        ]

    @property
    def cuda_macros(self) -> list[str]:
        macros = [*self.manifest.cuda_macros, *(one.macro for one in self.own_files)]
        return [f"-D{macro}" for macro in macros] if self.cuda else []

    @property
    def wants_openmp(self) -> bool:
        # Without it, at::parallel_for runs on one thread. The stable one needs no flag.
        return self.manifest.kernel_api == "aten"

    @cached_property
    def openmp(self) -> list[str]:
        return ["-fopenmp"] if self.wants_openmp and (self.is_gcc or self._links_openmp()) else []

    def _links_openmp(self) -> bool:
        """Whether -fopenmp works. clang's OpenMP is a separate package."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text("#include <omp.h>\nint main() { return omp_get_thread_num(); }\n")
            command = [
                *self.compiler,
                "-fopenmp",
                *words_of("CXXFLAGS"),
                *words_of("LDFLAGS"),
                "-w",
            ]
            program = Path(folder, "probe")
            output_of(*command, source, "-o", program)
            return program.exists()

    def nvcc(self, own: OwnFiles | None = None) -> list[str]:
        assert self.cuda is not None
        host = [
            word for word in words_of("CXX") if word[0] != "-" and "cache" not in Path(word).name
        ]
        return [
            *self.launcher,
            str(self.cuda.nvcc),
            *(["-ccbin", host[-1]] if host else []),
            *self._preprocessor_flags(),
            *self._search_path,
            *("-O3", "--expt-relaxed-constexpr", "--extended-lambda"),
            "-Xcompiler=-fPIC,-fvisibility=hidden",
            *self.cuda_macros,
            *_HALF_MACROS,
            *(own.nvcc_flags if own else usual_nvcc_flags(self.manifest, self.cuda)),
        ]

    def libraries(self, *of_torch: str) -> list[str]:
        options = self.manifest.options
        folders = [self.manifest.root / folder for folder in options["library_dirs"]]
        flags = [f"-Wl,-rpath,{folder}" for folder in folders]
        folders.append(self.torch.folder / "lib")
        names = [*options["libraries"], *of_torch, "torch_cpu", "c10"]
        if self.cuda:
            names += ["torch_cuda", "c10_cuda"]
            folders += self.cuda.library_dirs
        flags += [f"-L{folder}" for folder in folders]
        flags += ["-Wl,--as-needed", *(f"-l{name}" for name in names)]
        return [*flags, *(self.cuda.runtime_flags if self.cuda else []), *words_of("LDFLAGS")]
