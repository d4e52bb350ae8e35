"""Other compilers, installers and systems. docs/platforms.md lists the slower trials."""

import os
import shutil
import sys
import sysconfig

import pytest

from support.commands import invoke
from support.projects import opgen, python_in, replace_in, run, write

THREADS = {
    "ops.yaml": """
        namespace: threads
        ops:
          - func: count(Tensor x) -> int
            dispatch: {CPU: count}
        """,
    "csrc/count.cpp": """
        #include <ATen/Parallel.h>
        #include <ATen/core/Tensor.h>
        #include <set>
        #include <thread>
        int64_t count(const at::Tensor&) {
          std::vector<std::thread::id> ids(64);
          at::parallel_for(0, 64, 1, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; ++i) ids[i] = std::this_thread::get_id();
          });
          return std::set(ids.begin(), ids.end()).size();
        }
        """,
}
COUNT = """
    import threads, torch
    for count in (3, 1, 2):
        torch.set_num_threads(count)
        assert threads.count(torch.ones(1)) == count
    """
CALL = "import myops, torch; print(myops.scaled_add(torch.ones(()), torch.ones(())).item())"


@pytest.fixture
def project(tmp_path):
    invoke(tmp_path, "init", "myops")
    return tmp_path / "myops"


@pytest.mark.skipif(
    "OPGEN_TEST_CLANG" not in os.environ and not shutil.which("clang++"), reason="needs clang++"
)
@pytest.mark.toolchain
def test_clang_builds_without_a_warning_and_uses_torchs_threads(tmp_path, quick_build):
    clang = {"CXX": os.environ.get("OPGEN_TEST_CLANG", "clang++")}
    assert "warning" not in opgen("build", cwd=write(tmp_path, THREADS), env=quick_build | clang)
    python_in(tmp_path, COUNT)


def test_a_compiler_without_openmp_is_named(project, tmp_path):
    (write(tmp_path, {"other++": "#!/bin/sh\nexit 1"}) / "other++").chmod(0o755)
    output = opgen("build", cwd=project, env={"CXX": str(tmp_path / "other++")}, code=1)
    assert "other++ has no OpenMP, so at::parallel_for will use one thread" in output


def test_uv_installs_a_project(bare, project):
    install = ("pip", "install", "--no-build-isolation", "--no-deps", "--offline", "--no-cache")
    run(sys.executable, "-m", "uv", *install, "-p", bare.python, "-e", project, env=bare.variables)
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")


def test_a_free_threaded_python_is_told_why_it_has_no_stable_abi(project, monkeypatch):
    replace_in(project / "ops.yaml", "ops:", "kernel_api: stable\nabi: stable\nops:")
    variable = sysconfig.get_config_var
    monkeypatch.setattr(
        sysconfig, "get_config_var", lambda n: n == "Py_GIL_DISABLED" or variable(n)
    )
    assert "free-threaded Python lacks. Build with OPGEN_ABI=native" in invoke(
        project, "build", code=1
    )
