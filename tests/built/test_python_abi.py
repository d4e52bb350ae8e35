"""`abi: python`: projects that are made, checked and installed with no compiler."""

import os
import shutil
import sys

import pytest

from support.commands import invoke
from support.projects import python_in, replace_in, run, snapshot, write

CALL = "import torch, my_ops; print(my_ops.scaled_add(torch.ones(()), torch.ones(())).item())"


@pytest.fixture
def project(tmp_path):
    invoke(tmp_path, "init", "--python", "my-ops")
    return tmp_path / "my-ops"


def test_a_new_project_has_no_cpp_and_is_ready_to_import(project):
    files = snapshot(project)
    assert [path for path in files if path.endswith((".cpp", ".h", ".ipp", ".cmake"))] == []
    assert python_in(project, CALL).endswith("2.0\n")


def test_all_of_it_works_on_a_path_with_no_compiler(bare, sources):
    bare.install(sources["wheel"])
    bare.variables |= {"PATH": str(bare.folder / "bin"), "CXX": None}
    bare.run("opgen", "init", "--python", "my-ops")
    project = bare.folder / "my-ops"
    output = bare.run("opgen", "test", "--device", "cpu", cwd=project)
    assert "`compile` used aot_eager, since Inductor needs a C++ compiler" in output
    assert " 0 failed" in output
    replace_in(project / "ops.yaml", "a=1.0", "a=5.0")
    bare.install(project)
    shutil.rmtree(project)
    assert bare.run(bare.python, "-c", CALL).endswith("6.0\n")


def test_a_wheel_for_any_machine_is_built_from_the_sdist_without_opgen(bare, project):
    bare.run(bare.python, "-m", "build", "--no-isolation", cwd=project)
    bare.install(project / "dist/my_ops-0.1.0-py3-none-any.whl")
    shutil.rmtree(project)
    assert bare.run(bare.python, "-c", CALL).endswith("2.0\n")


def test_switching_to_it_removes_the_cpp(project):
    before = snapshot(project)
    invoke(project, "generate", "--abi", "native")
    assert (project / "csrc/generated/opgen/runtime.cpp").exists()
    invoke(project, "generate")
    assert snapshot(project) == before


def test_it_is_suggested_where_no_kernel_is_in_cpp(project):
    assert "with `abi: python`" in invoke(project, "check", "--abi", "native")
    assert "with `abi: python`" not in invoke(project, "check")
    output = run(sys.executable, "-m", "opgen", "build", "--abi", "native", cwd=project, code=1,
                 env={"CXX": "nope++"})  # fmt: skip
    assert "with `abi: python`" in output


def test_a_cpp_kernel_is_refused(project):
    replace_in(project / "ops.yaml", "my_ops.kernels:scaled_add", "my_ops::scaled_add")
    assert "the CPU kernel is C++" in invoke(project, "generate", code=1)


def test_a_reload_after_regenerating_names_the_cure(project):
    script = """
        import importlib, pathlib, subprocess, sys, my_ops
        importlib.reload(my_ops)
        spec = pathlib.Path("ops.yaml")
        spec.write_text(spec.read_text().replace("a * grad", "2 * a * grad"))
        subprocess.run([sys.executable, "-m", "opgen", "generate"], check=True)
        importlib.reload(my_ops)
        """
    output = python_in(project, script, code=1)
    assert "generated files" in output
    assert output.endswith("can't replace the ops that it has loaded. Restart Python.\n")


def test_it_imports_on_a_torch_that_lacks_a_private_name(project):
    script = "import torch; del torch._C._DisableAutocast, torch._C._has_storage; import my_ops"
    output = python_in(project, f"{script}; print('imported'); {CALL}", code=1)
    assert "imported" in output
    assert "lacks torch._C._has_storage" in output


CACHED = {
    "ops.yaml": """
        namespace: cached
        abi: python
        ops:
          - func: composite(Tensor x) -> Tensor
            dispatch: {CompositeImplicitAutograd: "cached.kernels:composite"}
          - func: with_formula(Tensor x) -> Tensor
            dispatch: {CPU: "torch:clone"}
            tensors:
              x, result: T[N]
            derivatives:
              x: grad * 3
          - func: inlined(Tensor x) -> Tensor
            dispatch: {CPU: "cached.kernels:inlined"}
            tensors:
              x, result: T[N]
            inline: [CPU]
            reference: cached.kernels:reference
            fallback: derivatives
        """,
    "python/cached/kernels.py": """
        import for_inline

        def composite(x):
            return x * 2

        def inlined(x):
            return for_inline.scale(x)

        def reference(x):
            from for_reference import FACTOR

            return x * FACTOR
        """,
    "python/for_inline.py": "def scale(x):\n    return x * 1\n",
    "python/for_reference.py": "FACTOR = 1\n",
}
COMPILE_IN_A_THREAD = """
    import concurrent.futures, torch, cached

    def work():
        x = torch.ones(1, requires_grad=True)
        function = lambda x: cached.inlined(cached.with_formula(cached.composite(x)))
        y = torch.compile(function, fullgraph=True)(x)
        y.backward()
        hits = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
        return y.item(), x.grad.item(), hits

    print(*concurrent.futures.ThreadPoolExecutor().submit(work).result())
    """


@pytest.mark.toolchain
def test_the_compile_caches_are_used_but_never_stale(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    # For each new cache, Inductor would probe the compiler and precompile its header again.
    monkeypatch.setitem(os.environ, "TORCHINDUCTOR_VEC_ISA_OK", "0")
    monkeypatch.setitem(os.environ, "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")

    def value_gradient_and_hits():
        invoke(tmp_path, "generate")
        return python_in(tmp_path, COMPILE_IN_A_THREAD).splitlines()[-1]

    write(tmp_path, CACHED)
    assert value_gradient_and_hits() == "2.0 6.0 0"
    assert value_gradient_and_hits() == "2.0 6.0 1"
    replace_in(tmp_path / "python/cached/kernels.py", "2", "50")
    assert value_gradient_and_hits() == "50.0 150.0 0"
    replace_in(tmp_path / "ops.yaml", "3", "7")
    assert value_gradient_and_hits() == "50.0 350.0 0"
    replace_in(tmp_path / "python/for_inline.py", "1", "10")
    assert value_gradient_and_hits() == "500.0 350.0 0"
    replace_in(tmp_path / "python/for_reference.py", "1", "10")
    assert value_gradient_and_hits() == "500.0 3500.0 0"


def test_a_device_of_another_vendor(project):
    replace_in(project / "ops.yaml", "CPU, CUDA: my_ops.kernels:", "PrivateUse1: __main__:")
    invoke(project, "generate")
    script = """
        import torch, my_ops
        from torch.utils import backend_registration

        backend_registration._setup_privateuseone_for_python_backend()

        def empty(size, dtype, **_):
            return torch._C._acc.create_empty_tensor(size, dtype)

        def scaled_add(x, y, a, out):
            print("ran on", out.device.type, list(out.shape))

        library = torch.library.Library("aten", "IMPL")
        library.impl("empty.memory_format", empty, "PrivateUse1")
        x = empty([2, 3], torch.float32)
        my_ops.scaled_add(x, x)
        """
    assert "ran on privateuseone [2, 3]" in python_in(project, script)
