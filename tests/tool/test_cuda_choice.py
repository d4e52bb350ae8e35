from pathlib import Path

import pytest

from opgen.build.cuda import choose_cuda
from opgen.build.manifest import BuildError
from opgen.build.torch_install import Torch
from support.projects import write

TORCH = Torch(Path(), "2.14.1+cu130", "13.0")


@pytest.fixture
def add_tool(tmp_path, monkeypatch):
    for name in ("OPGEN_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def add(name, output):
        write(tmp_path, {f"bin/{name}": f"#!/bin/sh\necho '{output}'"})
        (tmp_path / "bin" / name).chmod(0o755)

    add("nvcc", "release 13.1, compute_75 compute_80 compute_90")
    return add


def test_without_a_gpu_one_base_architecture_and_ptx(add_tool):
    cuda, why = choose_cuda(TORCH, is_needed=True)
    assert [flag.rpartition("=")[2] for flag in cuda.architecture_flags] == ["sm_75", "compute_75"]
    assert "7.5+PTX (no GPU is visible" in why


def test_visible_gpus_decide_unless_a_list_does(add_tool, monkeypatch):
    add_tool("nvidia-smi", "8.0\n12.0")
    assert "8.0;9.0+PTX (the GPUs here)" in choose_cuda(TORCH, True)[1]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0a Ada")
    flags = choose_cuda(TORCH, True)[0].architecture_flags
    assert [flag.rpartition("=")[2] for flag in flags] == ["sm_90a", "sm_89", "compute_89"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm80")
    with pytest.raises(BuildError, match="holds 'sm80'"):
        choose_cuda(TORCH, True)


@pytest.mark.parametrize(
    ("torch_cuda", "nvcc", "why"),
    [
        (None, "release 13.0", "not a CUDA build"),
        ("13.0", "release 12.8", "nvcc is 12.8 and torch was built with CUDA 13.0"),
        ("13.0", "", "no working nvcc in CUDA_HOME"),
    ],
)
def test_auto_says_why_not_and_on_insists(add_tool, monkeypatch, torch_cuda, nvcc, why):
    add_tool("nvcc", nvcc)
    torch = Torch(Path(), "2.14.1", torch_cuda)
    cuda, said = choose_cuda(torch, True)
    assert cuda is None
    assert why in said
    monkeypatch.setenv("OPGEN_CUDA", "on")
    with pytest.raises(BuildError, match=why):
        choose_cuda(torch, True)
