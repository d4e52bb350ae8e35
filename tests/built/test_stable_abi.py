"""`abi: stable`. Its behaviour is tested in tests/targets."""

import re
import sys
import zipfile

import pytest

from support.projects import opgen, python_in, replace_in, run, snapshot, write


def cpp_symbols_of_torch(binary):
    imported = run("nm", "--dynamic", "--undefined-only", "--demangle", binary)
    return re.findall(r"\b(?:at|c10|torch)::\w+", imported)


@pytest.mark.toolchain
def test_switching_targets_and_shipping_a_wheel(tmp_path, quick_build):
    opgen("init", "both", cwd=tmp_path)
    project = tmp_path / "both"
    spec = "namespace: both\nkernel_api: stable\nops:\n- func: f(Tensor x) -> Tensor\n"
    write(project, {"ops.yaml": spec})
    (project / "csrc/cpu/scaled_add.cpp").unlink()
    call = "import both, torch\nwith torch.inference_mode(): both.f(torch.ones(1))"
    files = {}
    for abi in ("native", "stable"):
        opgen("build", cwd=project, env=quick_build | {"OPGEN_ABI": abi})
        (binary,) = project.glob("python/both/*.so")
        assert bool(cpp_symbols_of_torch(binary)) == (abi == "native")
        assert "NotImplementedError: both::f has no CPU" in python_in(project, call, code=1)
        files[abi] = set(snapshot(project / "python")) | set(snapshot(project / "csrc"))
    assert "generated/opgen/backward.h" in files["native"] - files["stable"]
    assert "the build is stable" in opgen("test", "--abi", "native", cwd=project, code=1)
    python_in(
        project, "import torch; torch.__version__ = type(torch.__version__)('9.0'); import both"
    )

    opgen("generate", cwd=project)
    assert set(snapshot(project / "python")) | set(snapshot(project / "csrc")) < files["native"]

    replace_in(project / "ops.yaml", "ops:", "abi: stable\nops:")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=project, env=quick_build)
    (wheel,) = project.glob("dist/*-cp311-abi3-*.whl")
    assert "both/_opgen_C.abi3.so" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("ops:\n- func: f(Tensor x) -> Tensor", "set `kernel_api: stable`"),
        ("kernel_api: stable\nops:\n- func: f(Scalar x) -> Tensor", "use `float` or `int`"),
        (
            "kernel_api: stable\nops:\n- func: f() -> ()\n  dispatch: {Meta: f}",
            "write it in Python",
        ),
    ],
)
def test_what_it_cannot_carry_is_refused(tmp_path, text, cure):
    write(tmp_path, {"ops.yaml": f"namespace: m\n{text}"})
    assert cure in opgen("generate", "--abi", "stable", cwd=tmp_path, code=1)
