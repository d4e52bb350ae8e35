"""`opgen init` in a folder that has files."""

import pytest
import yaml

from support.commands import invoke
from support.projects import snapshot, write


def init(folder, files, *flags):
    """What it prints and its ops.yaml, which must generate. It may add only that and one file."""
    before = snapshot(write(folder, files))
    output = invoke(folder, "init", ".", *flags)
    after = snapshot(folder)
    spec = after.pop("ops.yaml")
    assert (after.pop("opgen_build.py", None) is None) == ("--vendor" in flags)
    assert after == before
    invoke(folder, "generate")
    assert before.items() <= snapshot(folder).items()
    return output, yaml.safe_load(spec)


@pytest.mark.parametrize("python_dir", [".", "src", "python"])
def test_the_package_is_found(tmp_path, python_dir):
    files = {f"{python_dir}/{name}/__init__.py": "" for name in ("aids", "mine", "tests")}
    output, spec = init(tmp_path, files | {"pyproject.toml": "[project]\nname = 'mine'"})
    assert (spec["package"], spec["python_dir"], spec["ops"]) == ("mine", python_dir, None)
    assert (tmp_path / python_dir / "mine/_generated").is_dir()
    assert "If the ops belong to aids," in output
    assert "from ._generated import *" in output
    assert 'build-backend = "opgen_build"' in output
    assert 'GENERATED = {"ops.yaml": "_generated"}' in (tmp_path / "opgen_build.py").read_text()


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("csrc/a.h", None),
        ("csrc/generated/a.h", "csrc/opgen_generated"),
        ("a.h", "_generated"),
        ("_generated/a.h", "_opgen_generated"),
    ],
)
def test_generated_files_get_a_folder_of_their_own(tmp_path, path, folder):
    assert init(tmp_path, {path: "", "mine/__init__.py": ""})[1].get("generated_dir") == folder


def test_the_sources_give_the_build_key(tmp_path):
    files = {
        "mine/__init__.py": "",
        "setup.py": "setup(ext_modules=[CppExtension('mine._ext')])",
        ".gitignore": "build/\n",
        "ext/bind.cpp": 'PYBIND11_MODULE(_C, m) { m.def("f", &f); }',
        "ext/ops.cpp": '#include "help.h"\nTORCH_LIBRARY(ours, m) { m.def("g", &g); }',
        "ext/cpu/f.cc": "// PYBIND11_MODULE(old, m)",
        "ext/cuda/f.cu": "",
        "ext/cuda/launch.cpp": "#if defined(MINE_WITH_CUDA)",
        "ext/npu/f.cpp": "",
        "odd, #name/help.h": "",
        "tests/main.cpp": "",
    }
    output, spec = init(tmp_path, files)
    assert spec["namespace"] == "ours"
    assert spec["build"] == {
        "sources": ["ext/*.cpp", "ext/cpu/*.cc", "ext/cuda/*.cu"],
        "cuda_sources": ["ext/cuda/*.cpp"],
        "exclude": ["ext/bind.cpp"],
        "include_dirs": ["odd, #name"],
        "cuda_defines": ["MINE_WITH_CUDA"],
    }
    assert "hold kernels: ext/npu/*.cpp\n" in (tmp_path / "ops.yaml").read_text()
    assert "opgen import mine._ext --pybind --into ops.yaml" in output
    assert 'ops = generate("ops.yaml")' in output
    assert output.endswith(".gitignore:\n\n  *.so\n  *.pyd\n  /_generated/\n  /mine/_generated/\n")


def test_a_vendored_python_project_needs_no_other_build(tmp_path):
    files = {"mine/__init__.py": "", "setup.py": "setup()"}
    output, spec = init(tmp_path, files, "--python", "--vendor")
    assert spec["abi"] == "python"
    assert "build-system" not in output


@pytest.mark.parametrize("flags", [[], ["--vendor"]])
def test_a_second_run_changes_nothing(tmp_path, flags):
    invoke(tmp_path, "init", "myops", *flags)
    before = snapshot(tmp_path)
    assert (
        invoke(tmp_path, "init", "myops") == "kept your ops.yaml, for the package in python/myops\n"
    )
    assert snapshot(tmp_path) == before


def test_a_repository_with_no_code_gets_the_sample_and_keeps_its_files(tmp_path):
    before = snapshot(write(tmp_path, {"new/README.md": "mine", "new/.gitignore": "*.so"}))
    output = invoke(tmp_path, "init", "new")
    assert before.items() <= snapshot(tmp_path).items()
    assert "kept your README.md" in output
    assert "/build/" in output and "*.so" not in output
    assert (tmp_path / "new/csrc/cpu/scaled_add.cpp").exists()


def test_a_name_that_no_package_can_have_is_refused(tmp_path):
    assert "can't name a package" in invoke(tmp_path, "init", "torch", code=1)
    before = snapshot(write(tmp_path, {"torch/__init__.py": ""}))
    assert "Nothing was written" in invoke(tmp_path, "init", ".", code=1)
    assert snapshot(tmp_path) == before
