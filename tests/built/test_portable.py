"""The generated C++ under other compilers' and systems' rules, built without opgen's flags."""

import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from support.commands import invoke
from support.docs import project_with_the_cuda_launch
from support.projects import ROOT, run, write

CLANG = os.environ.get("OPGEN_TEST_CLANG", "clang++")
STRICT = ("-std=c++20", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter")


def generated_sources(project):
    return json.loads((project / "csrc/generated/manifest.json").read_text())["sources"]


def compile_forms(folder, abi, compiler, torch_folder, python_headers):
    """The objects of tests/projects/forms. Its ops are joined, to read torch's headers once."""
    project = shutil.copytree(ROOT / "tests/projects/forms", folder / "forms")
    invoke(project, "generate", "--abi", abi)
    sources = generated_sources(project)
    ops = [source for source in sources if "/ops/" in source]
    write(project, {"ops.cpp": "".join(f'#include "{source}"\n' for source in ops)})
    system = [torch_folder / "include", torch_folder / "include/torch/csrc/api/include"]
    flags = [*STRICT, "-O0", "-I.", *(f"-isystem{path}" for path in (*system, python_headers))]
    if abi == "stable":
        flags.append("-DTORCH_TARGET_VERSION=0x020b000000000000")
    for source in {"ops.cpp", *sources} - set(ops):
        run(*compiler, *flags, "-c", source, "-o", folder / f"{Path(source).stem}.o", cwd=project)
    return list(folder.glob("*.o"))


@pytest.mark.skipif(
    "OPGEN_TEST_CLANG" not in os.environ and not shutil.which(CLANG), reason="needs clang++"
)
@pytest.mark.toolchain
@pytest.mark.parametrize("abi", ["native", "stable"])
def test_clang_and_its_own_library_take_it_and_the_runtime_stays_hidden(tmp_path, abi):
    clang = (CLANG, "-stdlib=libc++", "-fPIC")
    torch_folder, python_headers = Path(torch.__file__).parent, sysconfig.get_path("include")
    objects = compile_forms(tmp_path, abi, clang, torch_folder, python_headers)
    run(*clang, "-shared", *objects, "-o", tmp_path / "forms.so")
    exported = run("nm", "--dynamic", "--defined-only", tmp_path / "forms.so")
    assert "opgen_stamp" in exported and "PyInit__opgen_C" in exported
    assert re.findall(r"_Z[A-Z]*5opgen\w*", exported) == []


@pytest.mark.skipif("OPGEN_TEST_MACOS" not in os.environ, reason="needs macOS's Python and torch")
@pytest.mark.toolchain
@pytest.mark.parametrize("abi", ["native", "stable"])
def test_it_links_with_torchs_libraries_for_macos(tmp_path, abi):
    """To run this, set OPGEN_TEST_MACOS to a new folder, and fill it:

    micromamba create -p $OPGEN_TEST_MACOS --platform osx-arm64 --no-deps python=3.11
    pip install -t $OPGEN_TEST_MACOS --platform macosx_14_0_arm64 --no-deps torch
    pip install ziglang
    """
    prefix = Path(os.environ["OPGEN_TEST_MACOS"])
    zig = (sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos")
    objects = compile_forms(tmp_path, abi, zig, prefix / "torch", prefix / "include/python3.11")
    names = ["torch_cpu"] if abi == "stable" else ["torch_cpu", "c10", "torch_python"]
    libraries = [prefix / f"torch/lib/lib{name}.dylib" for name in names]
    python = prefix / "lib/libpython3.11.dylib"
    run(*zig, "-shared", *objects, *libraries, python, "-o", tmp_path / "forms.dylib")


def hipified(project, sources, monkeypatch):
    """The sources that torch would compile for ROCm."""
    monkeypatch.chdir(project)
    monkeypatch.setattr(cpp_extension, "IS_HIP_EXTENSION", True)
    monkeypatch.setattr(cpp_extension, "ROCM_HOME", str(project / "rocm"))
    return set(cpp_extension.CUDAExtension("_opgen_C", sources, include_dirs=["."]).sources)


@pytest.mark.parametrize("kernel_api", ["aten", "stable"])
def test_hipify_changes_the_kernel_and_nothing_generated(tmp_path, monkeypatch, kernel_api):
    project = project_with_the_cuda_launch(tmp_path, kernel_api)
    sources, kernel = generated_sources(project), Path("csrc/hip/scaled_add.hip")
    found = hipified(project, [*sources, "csrc/cuda/scaled_add.cu"], monkeypatch)
    assert found == {*sources, str(kernel)}
    assert '#include "../generated/kernels/scaled_add.h"' in kernel.read_text()


def test_hipify_reaches_the_headers_of_cuda_kernels(tmp_path, monkeypatch):
    spec = """
        namespace: m
        build: {cuda_headers: [csrc/cuda/f.cuh]}
        ops:
          - func: f(Tensor x) -> Tensor
            dispatch: {CUDA: f}
        """
    write(tmp_path, {"ops.yaml": spec, "csrc/cuda/f.cuh": "#include <cuda_runtime.h>\n"})
    invoke(tmp_path, "generate")
    sources = generated_sources(tmp_path)
    (calls,) = hipified(tmp_path, sources, monkeypatch) - set(sources)
    original = Path(calls).with_suffix(".cu").read_text()
    assert Path(calls).read_text().endswith(original.replace("csrc/cuda/", "csrc/hip/"))
    assert "hip_runtime.h" in Path("csrc/hip/f.cuh").read_text()
