"""Builds through `torch.utils.cpp_extension`, which knows MSVC, macOS and ROCm."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from opgen.model.building import SOURCE_STAMP

from . import torch_setup
from .cuda import Cuda, choose_cuda, cuda_mode
from .files import write_if_changed
from .kernel_builds import OwnFiles, plan_kernel_builds, usual_nvcc_flags
from .manifest import BuildError, Manifest
from .own_build import arguments_for
from .programs import find_ninja, flags_of, job_count, words_of
from .source_stamp import write_source_stamp
from .sources import code_files, missing_declarations, needs_cuda, user_sources
from .torch_install import Torch

_NVCC_FLAGS = ("-std=c++20", "-O3", "--extended-lambda")


def is_chosen(manifest: Manifest, torch: Torch) -> bool:
    setting = os.environ.get("OPGEN_BUILDER", "").lower() or "auto"
    if setting not in ("auto", "torch"):
        raise BuildError(f"OPGEN_BUILDER is '{setting}'. Set it to auto or torch.")
    return setting == "torch" or sys.platform != "linux" or _wants_rocm(manifest, torch)


def _wants_rocm(manifest: Manifest, torch: Torch) -> bool:
    return torch.is_rocm and needs_cuda(manifest) and cuda_mode() != "off"


def build(manifest: Manifest, torch: Torch) -> Path:
    """Return the binary, which is in the build folder."""
    cuda = None
    if _wants_rocm(manifest, torch):
        with_gpu, why = _choose_rocm()
    else:
        cuda, why = choose_cuda(manifest, torch)
        with_gpu = cuda is not None
    print(f"opgen: building {manifest.package} with the cpp_extension of torch {torch.version}")
    print(f"opgen: {why}", flush=True)

    folder = manifest.variant_dir(torch.version, "cpp_extension", "gpu" if with_gpu else "")
    stamp = write_source_stamp(folder / SOURCE_STAMP, manifest, code_files(manifest))
    extension = _extension(manifest, stamp, torch, cuda, with_gpu)
    own_files = plan_kernel_builds(manifest, cuda)
    extension["define_macros"] += [(one.macro, None) for one in own_files]
    request = {
        "site": str(torch.folder.parent),
        "folder": str(folder),
        "with_gpu": with_gpu,
        "extension": extension,
        "parts": [_part(manifest, extension, folder, one) for one in own_files if one.sources],
    }
    write_if_changed(folder / "request.json", json.dumps(request, indent=2).encode())
    path = os.pathsep.join([os.path.dirname(find_ninja()), os.environ.get("PATH", "")])
    variables = {"PATH": path, "MAX_JOBS": str(job_count())}
    if cuda:
        variables["CUDA_HOME"] = str(cuda.nvcc.parents[1])
    # hipify translates only the headers that are under the working folder.
    command = [sys.executable, "-P", torch_setup.__file__, str(folder / "request.json")]
    if subprocess.run(command, cwd=manifest.root, env=os.environ | variables).returncode:
        raise BuildError("the build with torch.utils.cpp_extension failed, as shown above.")
    return next((folder / "lib").rglob(f"{manifest.module.rpartition('.')[2]}.*"))


def _choose_rocm() -> tuple[bool, str]:
    home = os.environ.get("ROCM_HOME") or os.environ.get("ROCM_PATH")
    usual = os.pathsep.join([os.environ.get("PATH", ""), "/opt/rocm/bin"])
    if hipcc := shutil.which("hipcc", path=f"{home}/bin" if home else usual):
        return True, f"ROCm is on: the CUDA kernels go through hipify and {hipcc}"
    if cuda_mode() == "on":
        raise BuildError("OPGEN_CUDA=on, but torch is for ROCm and there is no hipcc.")
    return False, "ROCm is off: there is no hipcc in ROCM_HOME, on PATH or in /opt/rocm"


def _extension(
    manifest: Manifest, stamp: Path, torch: Torch, cuda: Cuda | None, with_gpu: bool
) -> dict[str, Any]:
    """The arguments of `CppExtension` or `CUDAExtension`."""
    ops, options = arguments_for(manifest, [stamp]), manifest.options
    sources = ops.sources + (ops.cuda_sources if with_gpu else [])
    kernels, cuda_kernels = user_sources(manifest)
    kernels += cuda_kernels if with_gpu else []
    # hipify would not follow an #include of a whole source.
    sources += _declared(manifest, kernels, None if torch.is_rocm else stamp.parent)
    library_dirs = [str(manifest.root / folder) for folder in options["library_dirs"]]
    compile_flags, link_flags = _platform_flags(manifest, torch)
    cxx = [*ops.cxx_flags, *compile_flags, *flags_of(manifest, "cxx_flags"), *words_of("CXXFLAGS")]
    nvcc = [*ops.nvcc_flags, "-O3"]
    if cuda:
        nvcc = [*_NVCC_FLAGS, *usual_nvcc_flags(manifest, cuda)]
    # cpp_extension looks only under CUDA_HOME, and each packager lays out a toolkit differently.
    cuda_includes, cuda_libraries = (cuda.include_dirs, cuda.library_dirs) if cuda else ([], [])
    return {
        "name": ops.module,
        "sources": [os.path.relpath(source, manifest.root) for source in sources],
        "include_dirs": ops.include_dirs + list(map(str, cuda_includes)),
        "define_macros": ops.define_macros + (ops.cuda_macros if with_gpu else []),
        "undef_macros": ["NDEBUG"],  # which Python's own flags would set for the kernels
        "extra_compile_args": {"cxx": cxx, "nvcc": nvcc},
        "extra_link_args": link_flags,
        "libraries": options["libraries"],
        "library_dirs": library_dirs + list(map(str, cuda_libraries)),
        "runtime_library_dirs": [] if sys.platform == "win32" else library_dirs,
        "py_limited_api": ops.py_limited_api,
    }


def _part(manifest: Manifest, whole: dict[str, Any], folder: Path, own: OwnFiles) -> dict[str, Any]:
    """The arguments for a kernel's own files, whose objects go into the whole."""
    sources = [
        os.path.relpath(one, manifest.root) for one in _declared(manifest, own.sources, folder)
    ]
    flags = whole["extra_compile_args"] | {"nvcc": [*_NVCC_FLAGS, *own.nvcc_flags]}
    return whole | {"sources": sources, "extra_compile_args": flags}


def _declared(manifest: Manifest, kernels: list[str], folder: Path | None) -> list[str]:
    """With a folder to write to, a source that lacks its kernels' declarations is given them."""
    sources = []
    for kernel, headers in missing_declarations(manifest, kernels).items():
        paths = [manifest.root / path for path in (*headers, kernel)]
        sources.append(str(_joined(folder, paths) if headers and folder else paths[-1]))
    return sources


def _joined(folder: Path, paths: list[Path]) -> Path:
    """A source that includes these files, since cpp_extension has no flags for a single file."""
    text = "".join(f'#include "{path.as_posix()}"\n' for path in paths).encode()
    joined = folder / "declared" / f"{hashlib.sha256(text).hexdigest()[:8]}_{paths[-1].name}"
    write_if_changed(joined, text)
    return joined


def _platform_flags(manifest: Manifest, torch: Torch) -> tuple[list[str], list[str]]:
    """The flags for compiling and for linking. at::parallel_for needs OpenMP for its threads."""
    wants_openmp = manifest.kernel_api == "aten"
    if sys.platform == "win32":
        return ["/O2", *(["/openmp"] if wants_openmp else [])], []
    flags = ["-O3", "-g0", "-fvisibility=hidden"]
    if not wants_openmp:
        return flags, []
    if sys.platform == "darwin":  # Apple's clang has no OpenMP library, but torch has loaded one
        has_openmp = (torch.folder / "include/omp.h").is_file()
        return [*flags, *(["-Xpreprocessor", "-fopenmp"] if has_openmp else [])], []
    return [*flags, "-fopenmp"], ["-fopenmp"]
