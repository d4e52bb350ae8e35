"""Which toolkit and GPUs a build takes. Scripts stand in for nvcc and nvidia-smi."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from opgen.build.architectures import gencode_flags
from opgen.build.cuda import choose_cuda
from opgen.build.manifest import BuildError, Manifest
from opgen.build.torch_install import Torch, find_torch
from support.projects import replace_in, write

NVCC = "release 13.1, compute_75 compute_80 compute_90"
FAKE_TORCH = """
    class _C:
        _cuda_getArchFlags = lambda: "sm_70 sm_80 sm_90 compute_90"
    """


@pytest.fixture
def add_tool(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPGEN_CUDA", "TORCH_CUDA_ARCH_LIST", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def add(name, output):
        write(tmp_path, {name: f"#!/bin/sh\necho '{output}'"})
        (tmp_path / name).chmod(0o755)

    add("bin/nvcc", NVCC)
    return add


@pytest.fixture
def choose(tmp_path, add_tool):
    write(tmp_path, {"site/torch/__init__.py": FAKE_TORCH})
    found = Torch(tmp_path / "site/torch", "2.14.1", "13.0")
    write(tmp_path, {"csrc/kernel.cu": ""})

    def choose(*flags, **facts):
        options = defaultdict(list, nvcc_flags=flags)
        manifest = Manifest(tmp_path, "ops.yaml", "", "mine", "aten", "native", options, [], [])
        return choose_cuda(manifest, replace(found, **facts))

    return choose


def codes(cuda):
    return [flag.rpartition("=")[2] for flag in cuda.architecture_flags]


@pytest.mark.parametrize("listed", ["", "native"])
def test_without_a_gpu_it_is_those_of_torch_that_nvcc_knows(choose, monkeypatch, tmp_path, listed):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    cuda, why = choose()
    assert codes(cuda) == ["sm_80", "sm_90", "compute_90"]
    assert "8.0;9.0+PTX (as torch is, since no GPU is visible" in why
    replace_in(tmp_path / "site/torch/__init__.py", "sm_70 sm_80 sm_90 compute_90", "")
    assert choose() == (cuda, why)  # a rebuild doesn't import torch
    with pytest.raises(BuildError, match="Set TORCH_CUDA_ARCH_LIST"):
        choose(version="2.15.0")


def test_visible_gpus_decide_unless_a_list_or_a_flag_does(choose, add_tool, monkeypatch):
    add_tool("bin/nvidia-smi", "8.0, GPU-a\n12.0, GPU-b")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "native")
    assert "8.0;9.0+PTX (the GPUs here)" in choose()[1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "since no GPU is visible" in choose()[1]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0a Ada")
    assert codes(choose("-DSEARCH")[0]) == ["sm_90a", "sm_89", "compute_89"]
    for flag in ("-gencode", "-gencode=arch=compute_80,code=sm_80", "-arch=native"):
        assert codes(choose(flag)[0]) == []
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm80")
    with pytest.raises(BuildError, match="holds 'sm80'"):
        choose()


@pytest.mark.parametrize(
    ("visible", "order", "expected"),
    [
        (None, "", "7.5;8.9;9.0+PTX (the GPUs here"),
        ("1", "PCI_BUS_ID", "8.9+PTX (the GPUs here)"),
        ("2, 1", "PCI_BUS_ID", "7.5;8.9+PTX (the GPUs here)"),
        ("0,1", "PCI_BUS_ID", "8.9+PTX (the GPUs here, without 6.1, which nvcc doesn't support)"),
        ("2,-1,1", "PCI_BUS_ID", "7.5+PTX (the GPUs here)"),
        ("2,7,1", "PCI_BUS_ID", "7.5+PTX (the GPUs here)"),
        ("GPU-bb22", "", "8.9+PTX (the GPUs here)"),
        ("GPU-c,GPU-b", "", "7.5;8.9+PTX (the GPUs here)"),
        # Nothing tells which cards these are.
        ("1", "", "7.5;8.9;9.0+PTX (the GPUs here"),
        ("1", "FASTEST_FIRST", "7.5;8.9;9.0+PTX (the GPUs here"),
        ("MIG-ee55", "PCI_BUS_ID", "7.5;8.9;9.0+PTX (the GPUs here"),
        ("0", "PCI_BUS_ID", "8.0;9.0+PTX (as torch is, since nvcc supports no visible GPU"),
        ("4", "", "8.0;9.0+PTX (as torch is, since no GPU is visible"),
        ("none", "", "8.0;9.0+PTX (as torch is, since no GPU is visible"),
        ("GPU-", "", "8.0;9.0+PTX (as torch is, since no GPU is visible"),
    ],
)
def test_it_is_the_visible_gpus_that_nvcc_supports(
    choose, add_tool, monkeypatch, visible, order, expected
):
    add_tool("bin/nvcc", f"{NVCC} compute_89")
    add_tool("bin/nvidia-smi", "6.1, GPU-aa11\n8.9, GPU-bb22\n7.5, GPU-cc33\n9.0, GPU-dd44")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if order:
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert f"building for {expected}" in choose()[1]


def test_a_gpu_that_nvcc_skips_gets_the_code_of_the_one_below(choose, add_tool):
    add_tool("bin/nvidia-smi", "8.8, GPU-a")
    assert codes(choose()[0]) == ["sm_80", "compute_80"]


@pytest.mark.parametrize(
    "listed", ["8.0", "7.5;8.6+PTX", "8.0 9.0a", "Turing;Ampere", "Ada Hopper", "Blackwell"]
)
def test_a_list_gives_the_flags_that_torch_gives(monkeypatch, listed):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert sorted(gencode_flags(listed)) == sorted(cpp_extension._get_cuda_arch_flags())


def test_the_installed_torch_is_read_as_it_describes_itself():
    found = find_torch()
    assert (found.version, found.cuda) == (torch.__version__, torch.version.cuda)
    assert found.include_dirs == list(map(Path, cpp_extension.include_paths()))


def test_conda_keeps_torchs_headers_in_its_prefix(tmp_path):
    found = Torch(tmp_path / "lib/python3.13/site-packages/torch", "2.14.1", None)
    with pytest.raises(BuildError, match="torch's headers are not in"):
        found.include_dirs  # noqa: B018
    write(tmp_path, {"include/ATen/ATen.h": ""})
    assert found.include_dirs[:2] == [
        tmp_path / "include",
        tmp_path / "include/torch/csrc/api/include",
    ]


def test_a_toolkits_folders_are_those_that_nvcc_names(choose, add_tool, tmp_path):
    steps = f'#$ INCLUDES="-I{tmp_path}/a b"\n#$ LIBRARIES= "-L{tmp_path}/stubs" -L{tmp_path}/lib'
    add_tool("bin/nvcc", f"{NVCC}\n{steps}")
    cuda, _ = choose()
    assert cuda.include_dirs == [tmp_path / "a b"]
    assert cuda.library_dirs == [tmp_path / "stubs", tmp_path / "lib"]


def test_pips_toolkit_serves_where_the_one_on_the_path_does_not_suit(choose, add_tool, tmp_path):
    add_tool("bin/nvcc", "release 12.4")
    add_tool("site/nvidia/cu13/bin/nvcc", NVCC)
    pips = write(tmp_path / "site/nvidia/cu13", {"include/a.h": "", "lib/libcudart.so.13": ""})
    cuda, _ = choose()
    assert (cuda.nvcc, cuda.include_dirs) == (pips / "bin/nvcc", [pips / "include"])
    assert cuda.runtime_flags == ["-l:libcudart.so.13"]


@pytest.mark.parametrize(
    ("facts", "nvcc", "why"),
    [
        ({"cuda": None}, "release 13.0", "not a CUDA build"),
        ({}, "release 12.8", "nvcc is 12.8 and torch was built with CUDA 13.0"),
        ({}, "", "no working nvcc in CUDA_HOME"),
    ],
)
def test_auto_says_why_not_and_on_insists(
    choose, add_tool, monkeypatch, tmp_path, facts, nvcc, why
):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    add_tool("bin/nvcc", nvcc)
    cuda, said = choose(**facts)
    assert cuda is None
    assert why in said
    monkeypatch.setenv("OPGEN_CUDA", "on")
    with pytest.raises(BuildError, match=why):
        choose(**facts)
