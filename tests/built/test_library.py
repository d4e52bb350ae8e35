"""docs/library.md, followed as it is written. tests/targets has the ops of other kinds."""

import os
import sys
from pathlib import Path

import pytest
import torch

from support.commands import invoke
from support.docs import blocks, write_files
from support.frozen import freeze_and_run
from support.projects import opgen, python_in, run, write


@pytest.fixture(scope="module")
def page(tmp_path_factory, quick_build):
    invoke(folder := tmp_path_factory.mktemp("library"), "init", "myops")
    project = folder / "myops"
    build, rest = write_files("library.md", project)["sh"]
    assert "build/libmyops.so is up to date" in opgen(
        *build.split()[1:], cwd=project, env=quick_build
    )
    return project, rest


@pytest.mark.toolchain
def test_a_program_with_no_python_runs_an_aotinductor_package(page):
    project, commands = page
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "TORCH": str(Path(torch.__file__).parent), "CXXFLAGS": None}
    assert run("sh", "-ec", commands, cwd=project, env=env).endswith("4\n")
    linked = run("ldd", project / "main")
    assert "libmyops.so" in linked
    assert "libpython" not in linked and "libtorch_python" not in linked


@pytest.mark.toolchain
def test_it_and_the_package_refuse_each_other(page):
    load = "torch.ops.load_library('build/libmyops.so')"
    output = python_in(page[0], f"import torch; {load}; import myops", code=1)
    assert "ImportError: myops defines myops::scaled_add, as another library" in output
    call = "myops.scaled_add(x := torch.ones((), requires_grad=True), x).backward(); print(x.grad)"
    output = python_in(page[0], f"import torch, myops; {load}; {call}")
    assert "libmyops.so registers nothing" in output and "tensor(2.)" in output


@pytest.mark.toolchain
def test_it_registers_nothing_with_another_torch(page, tmp_path):
    write(tmp_path, {"other.c": "unsigned long aoti_torch_abi_version(void) { return 1; }"})
    run("cc", "-shared", "-fPIC", "other.c", "-o", "other.so", cwd=tmp_path)
    env = {"LD_PRELOAD": str(tmp_path / "other.so")}
    script = "import torch; torch.ops.load_library('build/libmyops.so'); torch.ops.myops.scaled_add"
    output = run(sys.executable, "-c", script, cwd=page[0], env=env, code=1)
    assert "libmyops.so registers nothing, since it needs torch 2." in output
    assert "has no attribute 'scaled_add'" in output


@pytest.mark.toolchain
def test_a_frozen_app_takes_the_binary_along(page, tmp_path):
    app, commands = [code for *_, code in blocks("integrations.md")[-2:]]
    write(page[0], {"app.py": app})
    assert freeze_and_run(page[0], commands, tmp_path).endswith("2.0\n")


@pytest.mark.toolchain
def test_a_stable_project_gives_one_too(tmp_path, quick_build):
    spec = """
        {namespace: tiny, abi: stable, kernel_api: stable, ops: [
          {func: same(Tensor x) -> Tensor, dispatch: [CPU], tensors: {x: "T[N]"}},
          {func: other(Tensor x) -> Tensor, dispatch: {CPU: "torch:neg"}}]}
        """
    kernel = """
        #include "../generated/kernels/same.h"
        torch::stable::Tensor tiny::cpu::same(const torch::stable::Tensor& x) { return x; }
        """
    write(tmp_path, {"ops.yaml": spec, "csrc/cpu/same.cpp": kernel})
    output = opgen("build", "--library", cwd=tmp_path, env=quick_build)
    assert "the library lacks the ops with no C++ kernel: other" in output
    assert "up to date" in invoke(tmp_path, "generate", "--check")
    script = """
        import torch
        torch.ops.load_library("build/libtiny.so")
        x = torch.ones(2)
        print(torch.ops.tiny.same(x).add_(1).tolist(), x.tolist())
        """
    assert "[2.0, 2.0] [1.0, 1.0]" in python_in(tmp_path, script)


def test_it_needs_a_cpp_kernel(tmp_path):
    invoke(tmp_path, "init", "--python", "myops")
    assert "only C++ kernels" in invoke(tmp_path / "myops", "build", "--library", code=1)
