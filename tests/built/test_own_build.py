"""The setup.py and the CMakeLists.txt of docs/packaging.md, in a clone with no generated file."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from support.docs import blocks
from support.projects import fresh_clone, opgen, python_in, replace_in, run, write

pytestmark = pytest.mark.toolchain
CALL = "import myops, torch; print(myops.scaled_add(torch.ones(()), torch.ones(())).item())"


def clone_with(tmp_path, name, marker):
    opgen("init", "myops", cwd=tmp_path)
    project = tmp_path / "myops"
    (project / "pyproject.toml").unlink()
    (code,) = [code for _, _, code in blocks("packaging.md") if marker in code]
    # The op is in an included file, since a build must see an edit there too.
    top, _, ops = (project / "ops.yaml").read_text().partition("ops:\n")
    files = {"ops.yaml": f"{top}include: [ops/*.yaml]\n", "ops/add.yaml": f"ops:\n{ops}"}
    return fresh_clone(write(project, files | {name: code}))


@pytest.fixture
def unoptimised(quick_build, tmp_path):
    """These tools take one word for a compiler."""
    write(tmp_path, {"c++": f'#!/bin/sh\nexec {quick_build["CXX"]} "$@"'})
    (tmp_path / "c++").chmod(0o755)
    return {"CXX": str(tmp_path / "c++"), "CXXFLAGS": "-O0 -g0", "CFLAGS": "-O0 -g0"}


def check_follows_edits(project, build):
    build()
    assert python_in(project, CALL).endswith("2.0\n")
    replace_in(project / "csrc/cpu/scaled_add.cpp", "+ ys[i]", "+ 2 * ys[i]")
    refusal = python_in(project, CALL, code=1)
    assert "older than csrc/cpu/scaled_add.cpp. Run the build of" in refusal
    run(sys.executable, "opgen_build.py", cwd=project)  # a build that gets no further
    shutil.rmtree(project / "build/opgen")
    assert "older than csrc/cpu/scaled_add.cpp" in python_in(project, CALL, code=1)
    replace_in(project / "ops/add.yaml", "a=1.0", "a=5.0")
    assert "older than its ops.yaml" in python_in(project, CALL, code=1)
    build()
    assert python_in(project, CALL).endswith("7.0\n")


def test_a_setup_py_and_its_sdist_where_opgen_is_absent(tmp_path, bare, unoptimised):
    project = clone_with(tmp_path, "setup.py", "from setuptools")
    setup = (sys.executable, "setup.py")
    check_follows_edits(
        project, lambda: run(*setup, "build_ext", "-i", cwd=project, env=unoptimised)
    )
    run(*setup, "sdist", cwd=project)
    (sdist,) = project.glob("dist/*")
    bare.install("--no-build-isolation", sdist, env=bare.variables | unoptimised)
    assert bare.run(bare.python, "-c", CALL).endswith("7.0\n")


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake(tmp_path, unoptimised):
    project = clone_with(tmp_path, "CMakeLists.txt", "cmake_minimum_required")
    settings = f"-DTORCH_DIR={Path(torch.__file__).parent}", f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-B", "out", *settings, cwd=project, env=unoptimised)
    check_follows_edits(project, lambda: run("cmake", "--build", "out", "-j2", cwd=project))
