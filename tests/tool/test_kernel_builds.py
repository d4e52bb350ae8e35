"""Which kernels with `archs` a build has. tests/built/test_nvcc.py compiles them."""

import pytest

from opgen.build.architectures import gencode_flags, serves_a_gpu_of, without_architectures
from opgen.build.cuda import Cuda
from opgen.build.kernel_builds import plan_kernel_builds
from opgen.build.manifest import BuildError, read_manifest
from opgen.build.own_build import describe
from opgen.build.sources import sdist_files, user_sources
from opgen.loading.stage import _cpp_files
from opgen.spec.analysis.project import load_project
from support.commands import invoke
from support.projects import write

ENTRY = """
- func: {}(Tensor x) -> Tensor
  dispatch:
    CUDA:
      - {{name: new, kernel: fast, archs: [{}], sources: [{}], nvcc_flags: [-DFAST]}}
      - {{name: old, kernel: slow}}
"""


def generated(folder, *entries):
    spec = "namespace: m\nops:" + "".join(ENTRY.format(*entry) for entry in entries)
    write(folder, {"ops.yaml": spec, "csrc/sm90/a.cu": "", "csrc/sm90/a.h": "", "csrc/b.cu": ""})
    invoke(folder, "generate")
    return read_manifest(folder, "csrc/generated")


def planned(manifest, archs):
    return plan_kernel_builds(manifest, Cuda("nvcc", [], [], gencode_flags(archs)))


@pytest.mark.parametrize(
    ("own", "of_build", "is_built"),
    [
        ("9.0a", "8.0;9.0+PTX", True),
        ("9.0a", "8.0+PTX", False),
        ("9.0a", "10.0", False),
        ("9.0a+PTX", "10.0", False),
        ("8.0", "8.6", True),
        ("8.6", "8.0;9.0", False),
        ("10.0f", "10.3", True),
        ("10.0f", "12.0", False),
        ("8.9+PTX", "12.0", True),
    ],
)
def test_a_kernel_is_built_if_it_serves_a_gpu_of_the_build(own, of_build, is_built):
    assert serves_a_gpu_of([own], gencode_flags(of_build)) == is_built


def test_the_users_own_flags_name_the_gpus():
    flags = ["-O2", "-gencode", "arch=compute_80,code=sm_80", "-DSM=sm_90", "-arch=sm_75"]
    assert serves_a_gpu_of(["8.0"], flags) and not serves_a_gpu_of(["9.0a"], flags)
    assert serves_a_gpu_of(["9.0a"], ["-arch=all"])
    assert without_architectures(flags) == ["-O2", "-DSM=sm_90"]


def test_its_files_leave_the_default_set_but_not_the_sdist(tmp_path, monkeypatch):
    manifest = generated(tmp_path, ("f", "9.0a", "csrc/sm90/*"))
    assert user_sources(manifest) == ([], ["csrc/b.cu"])
    assert "csrc/sm90/a.cu" in sdist_files(manifest)
    monkeypatch.chdir(tmp_path)
    (own,) = describe("ops.yaml", "csrc/generated").own_kernels
    assert (own.macro, own.sources) == ("OPGEN_WITH_f_new", ["csrc/sm90/a.cu"])
    assert own.nvcc_flags == ["-gencode=arch=compute_90a,code=sm_90a", "-DFAST"]


def test_a_load_copies_its_files_from_outside_csrc(tmp_path):
    generated(write(tmp_path, {"hopper/c.cu": ""}), ("f", "9.0a", "hopper/*.cu"))
    assert "hopper/c.cu" in _cpp_files(load_project(tmp_path / "ops.yaml"), tmp_path)


def test_a_file_of_two_kernels_is_compiled_once(tmp_path):
    manifest = generated(tmp_path, *((op, "9.0a", "csrc/sm90/*.cu") for op in "fg"))
    assert [one.sources for one in planned(manifest, "9.0")] == [["csrc/sm90/a.cu"], []]


def test_a_file_cannot_have_two_sets_of_flags(tmp_path):
    manifest = generated(tmp_path, ("f", "9.0a", "csrc/sm90/a.cu"), ("g", "9.0", "csrc/sm90/a.cu"))
    with pytest.raises(BuildError, match="is a source of both the kernel new of m::f and"):
        planned(manifest, "9.0")


def test_a_pattern_must_match(tmp_path):
    with pytest.raises(
        BuildError, match=r"'csrc/sm100/.*' in the sources of the kernel new of m::f"
    ):
        user_sources(generated(tmp_path, ("f", "10.0a", "csrc/sm100/*.cu")))
