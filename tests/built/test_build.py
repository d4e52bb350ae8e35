"""`opgen build`, and importing what it made."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from support.projects import opgen, python_in, replace_in, run, write

pytestmark = pytest.mark.toolchain
FILES = {
    "ops.yaml": """
        namespace: small
        ops:
          - func: f(Tensor x) -> Tensor
            dispatch: {CPU: old::f}
            derivatives:
              x: grad * 2
        """,
    "csrc/factor.h": "constexpr int kFactor = 2;",
    "csrc/old.cpp": """
        #include <ATen/core/Tensor.h>
        #include "factor.h"
        namespace old {
        at::Tensor f(const at::Tensor& x) { return x.mul(kFactor); }
        }
        """,
}
PRINT_F = "import small, torch; print(small.f(torch.ones(())).item())"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory, quick_build):
    folder = write(tmp_path_factory.mktemp("build") / "a project $1", FILES)
    opgen("build", cwd=folder, env=quick_build)
    return folder, shutil.copytree(folder, folder.parent / "backup")


@pytest.fixture
def project(pristine):
    folder, backup = pristine
    shutil.rmtree(folder)
    return shutil.copytree(backup, folder)


@pytest.fixture
def build(project, quick_build):
    return lambda code=0, **env: opgen("build", cwd=project, env=quick_build | env, code=code)


def compiled(output):
    return {os.path.basename(path) for path in re.findall(r"\] Compiling (.*)", output)}


def test_from_one_line_to_the_right_numbers(project, build):
    with (project / "ops.yaml").open("a") as spec:
        spec.write("  - func: axpy(Tensor x, Tensor y, float a=1.0) -> Tensor\n")
    assert "created csrc/cpu/axpy.cpp" in opgen("generate", cwd=project)
    assert compiled(build()) == {"axpy.cpp", "stamp.cpp"}
    script = "import small, torch; print(small.axpy(torch.ones(()), torch.ones(()), 3).item())"
    error = python_in(project, script, code=1)
    assert (
        "NotImplementedError: small::axpy has no CPU kernel yet: fill in csrc/cpu/axpy.cpp" in error
    )

    kernel = project / "csrc/cpu/axpy.cpp"
    filled = re.sub(r"opgen::not_implemented.*", "return y.add(x, a);", kernel.read_text())
    kernel.write_text(filled)
    opgen("generate", cwd=project)
    assert compiled(build()) == {"axpy.cpp"}
    assert python_in(project, script).endswith("4.0\n")
    assert kernel.read_text() == filled


def test_a_header_or_a_flag_rebuilds_what_depends_on_it(project, build):
    assert compiled(build()) == set()
    replace_in(project / "csrc/factor.h", "2", "5")
    assert compiled(build()) == {"old.cpp"}
    assert python_in(project, PRINT_F).endswith("5.0\n")
    write(project, {"csrc/config.h": "#define NEW"})
    replace_in(project / "ops.yaml", "ops:", "build: {cxx_flags: [-include config.h]}\nops:")
    assert compiled(build()) == {"old.cpp", "f.cpp", "precompiled.h"}


def test_projects_share_the_runtime_and_the_precompiled_header(tmp_path, quick_build):
    entries = []
    for name in ("first", "second"):
        opgen("init", name, cwd=tmp_path)
        opgen("build", name, cwd=tmp_path, env=quick_build | {"OPGEN_CACHE_DIR": "cache"})
        entries.append({path.name for path in (tmp_path / "cache/compiled").iterdir()})
        (header,) = (tmp_path / name).glob("build/**/*.gch")
        assert header.is_symlink()
    assert len(entries[0]) == 2 and entries[1] == entries[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(const", "g(const"),
        ("const at::Tensor& x", "const at::Tensor& x, int"),
        ("at::Tensor f(const at::Tensor& x) { return", "void f(const at::Tensor& x) {"),
    ],
    ids=["missing", "arguments", "return"],
)
def test_a_wrong_kernel_fails_the_build_and_shows_the_signature(project, build, old, new):
    replace_in(project / "csrc/old.cpp", old, new)
    for _ in range(2):
        output = build(code=1)
        assert "ops.yaml:4: the CPU kernel of small::f" in output
        assert "    at::Tensor old::f(const at::Tensor& x)" in output


@pytest.mark.parametrize("formula", ["grad.sinn()", "torch.summ(grad, 0)"])
def test_a_name_that_torch_lacks_is_reported_at_its_line(project, build, formula):
    replace_in(project / "ops.yaml", "grad * 2", formula)
    for output in (build(code=1), opgen("test", cwd=project, code=1)):
        assert re.match(r"ops.yaml:6:10: error: this torch has no torch.(Tensor.sinn|summ)", output)


def test_bad_settings_are_named(build):
    assert "MAX_JOBS is 'many'" in build(code=1, MAX_JOBS="many")
    assert "no C++ compiler 'nope++'" in build(code=1, CXX="nope++")
    assert "OPGEN_CUDA is 'maybe'" in build(code=1, OPGEN_CUDA="maybe")


def test_ccache_is_used_where_it_exists(project, build, tmp_path):
    write(tmp_path, {"ccache": f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec "$@"'})
    (tmp_path / "ccache").chmod(0o755)
    build(PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "old.cpp" in (tmp_path / "log").read_text()


def start_build(project, quick_build):
    return subprocess.Popen(
        [sys.executable, "-m", "opgen", "build"],
        cwd=project,
        env=os.environ | quick_build | {"MAX_JOBS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_build_after_an_interrupted_one_succeeds(project, build, quick_build, how):
    replace_in(project / "csrc/factor.h", "2", "7")
    replace_in(project / "ops.yaml", "grad * 2", "grad * 7")
    with start_build(project, quick_build) as process:
        next(line for line in process.stdout if "Compiling" in line)
        os.killpg(process.pid, how)
    assert process.returncode != 0
    build()
    assert python_in(project, PRINT_F).endswith("7.0\n")


@pytest.mark.parametrize("blocks", [1, 40, 2000], ids=["generating", "compiling", "linking"])
def test_the_build_after_one_that_ran_out_of_room_succeeds(project, build, quick_build, blocks):
    replace_in(project / "csrc/factor.h", "2", "6")
    replace_in(project / "ops.yaml", "grad * 2", "grad * 6")
    limited = ("sh", "-c", f'ulimit -f {blocks}; exec "$0" -m opgen build', sys.executable)
    assert "opgen: error: " in run(*limited, cwd=project, env=quick_build, code=1)
    assert "ImportError" in python_in(project, "import small", code=1)
    build()
    assert python_in(project, PRINT_F).endswith("6.0\n")


def test_a_source_that_is_saved_during_a_build_is_not_taken_for_built(project, quick_build):
    replace_in(project / "csrc/factor.h", "2", "3")
    replace_in(project / "ops.yaml", "grad * 2", "grad * 3")
    with start_build(project, quick_build) as process:
        next(line for line in process.stdout if "Compiling csrc/old.cpp" in line)
        replace_in(project / "csrc/factor.h", "3", "4")
        process.communicate()
    script = f"try:\n  {PRINT_F}\nexcept ImportError as error:\n  print(error)"
    assert re.search(r"4\.0\n$|older than csrc/factor\.h", python_in(project, script))


def test_two_builds_at_once_take_turns(project, quick_build):
    replace_in(project / "csrc/factor.h", "2", "9")
    processes = [start_build(project, quick_build) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sorted(map(len, map(compiled, outputs))) == [0, 1]
    assert python_in(project, PRINT_F).endswith("9.0\n")


def test_a_stale_binary_is_refused_with_the_cure(project):
    def complaint(script="import small"):
        last = python_in(project, script, code=1).splitlines()[-1]
        assert last.startswith("ImportError: small ")
        assert f"Run `opgen build '{project}/ops.yaml'`" in last
        return last

    assert "this is torch 9.0" in complaint("import torch; torch.__version__ = '9.0'; import small")
    replace_in(project / "csrc/factor.h", "2", "3")
    shutil.rmtree(project / "build")
    assert "is older than csrc/factor.h" in complaint()
    replace_in(project / "ops.yaml", "grad * 2", "grad * 3")
    assert "is older than its ops.yaml" in complaint()
    opgen("generate", cwd=project)
    assert "binary that is older" in complaint()
    next(project.glob("python/small/*.so")).unlink()
    assert "has not been built" in complaint()


def test_an_import_after_leaving_sys_modules_names_the_cause(project):
    script = """
        import sys, small
        for name in [name for name in sys.modules if name.startswith("small")]:
            del sys.modules[name]
        import small
        """
    assert "small left sys.modules, but its ops stay" in python_in(project, script, code=1)


def test_headers_are_read_by_one_file_and_a_wrong_call_is_located(project, build):
    options = "build: {headers: [old.cpp], exclude: [csrc/broken]}\nops:"
    write(project, {"csrc/broken/a.cpp": "#error"})
    replace_in(project / "ops.yaml", "ops:", options)
    replace_in(project / "ops.yaml", "{CPU: old::f}", "\n      CPU: old::f(x, 2)")
    expected = "ops.yaml:6: the CPU kernel of small::f may be undeclared, or have another signature"
    output = build(code=1)
    assert 0 < output.find(expected) < output.find("The build failed with:")
    assert "    at::Tensor old::f(const at::Tensor& x, int64_t argument1)" in output
    replace_in(project / "ops.yaml", "(x, 2)", "(x)")
    assert "host_calls.cpp" in compiled(build())
    assert python_in(project, PRINT_F).endswith("2.0\n")
    with (project / "ops.yaml").open("a") as spec:
        spec.write("  - func: g(Tensor x) -> Tensor\n    dispatch: {CPU: old::f}\n")
    assert compiled(build()) == {"g.cpp", "host_calls.cpp", "stamp.cpp"}


def test_editing_a_rule_compiles_no_kernel(project, build):
    kernel = "at::Tensor f(const at::Tensor& x, int k) { return x.mul(k); }"
    write(project, {"csrc/old.cpp": f"#include <ATen/core/Tensor.h>\nnamespace old {{ {kernel} }}"})
    write(project, {"gpu.h": "#include <no_such_cuda_header.h>"})
    options = "build: {headers: [old.cpp], cuda_headers: [gpu.h]}\nops:"
    replace_in(project / "ops.yaml", "ops:", options)
    entry = "\n      CPU: old::f(x, D)\n      CUDA: g\n    tensors:\n      x: T[_, D]"
    replace_in(project / "ops.yaml", "{CPU: old::f}", entry)
    assert "host_calls.cpp" in compiled(build())
    replace_in(project / "ops.yaml", "T[_, D]", "T[N, D]\n    require: N > 1")
    assert compiled(build()) == {"f.cpp", "stamp.cpp"}
    script = "import small, torch; print(small.f(torch.ones(2, 3)).mean().item())"
    assert python_in(project, script).endswith("3.0\n")


def test_a_kernel_in_a_header_keeps_its_assertions(project, build):
    replace_in(project / "ops.yaml", "ops:", "build: {headers: [csrc/*.cpp]}\nops:")
    replace_in(project / "csrc/old.cpp", "{ return", "{ assert(x.dim() == 0); return")
    assert "old.cpp" not in compiled(build())
    assert python_in(project, PRINT_F).endswith("2.0\n")
    script = """
        import resource, small, torch
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        small.f(torch.ones(1))
        """
    assert "x.dim() == 0" in python_in(project, script, code=-signal.SIGABRT)


def test_a_clash_of_names_is_refused_before_the_binary_loads(project):
    shutil.copytree(project / "python/small", project / "python/rival")
    assert "both claim the namespace 'small'" in python_in(project, "import small, rival", code=1)
    define = "import torch; torch.library.define('small::{}', '() -> ()'); import small"
    assert "as another library already has" in python_in(project, define.format("f"), code=1)
    python_in(project, define.format("still_by_hand"))
