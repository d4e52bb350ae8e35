"""`opgen test` passes what is right, and finds each planted fault."""

import re
import shlex

import pytest
import torch

from opgen.model.testing import CHECK_NAMES
from opgen.testing import cases
from opgen.verify.conformance import value_checks
from opgen.verify.conformance.checks import CHECKS
from support.commands import invoke, outcomes
from support.projects import build_and_import, copy_project, opgen, write

SYMPTOMS = {
    "runs": "the kernel returned float32",
    "repeat": "two identical calls differ",
    "opcheck": "test_faketensor",
    "fake": "has strides",
    "strided": "against contiguous inputs, result differs.*the layout: x with gaps",
    "empty": "IndexError",
    "written": "left unwritten",
    "mutation": "the kernel changed x",
    "isolated": "when all of N but index 0 is NaN in x, result differs",
    "invariant": "in a batch of 1 from index . of N, against all 2, result differs",
    "offsets": r"with a stride of 1,073,741,888 in dim 0 of x, against a small call",
    "nonfinite": r"with nan in x\[0, 0\], against torch:clone",
    "autocast": "dtype",
    "grad": r"derivative of result\[0, 0\] by x\[0, 0\] is 1, but finite differences give 0.\d+",
    "tangent": "finite differences",
    "gradgrad": "derivative of x.grad",
    "vmap": "against a loop",
    "compile": "[Dd]ata.dependent",
    "autogen": "with out=, the kernel writes outside the buffer",
    "sharding": r"with N split into \[1, 1, 0\], against one call, result differs",
    "onnx": "in ONNX Runtime, against eager, result differs",
    "cuda": "on CUDA against CPU",
    "stream": "doesn't launch on the current stream",
    "reference": "against torch:tanh",
}


@pytest.fixture(scope="module")
def faults(tmp_path_factory, quick_build):
    folder = copy_project("faults", tmp_path_factory)
    build_and_import(folder, "faults", quick_build)
    return folder


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(name, marks=[pytest.mark.gpu] * bool(one.device))
        for name, one in CHECKS.items()
    ],
)
def test_each_check_finds_its_fault(faults, check, monkeypatch):
    if check == "cuda" and not torch.cuda.is_available():
        monkeypatch.setattr(value_checks, "rival_device", lambda _: "cpu")
    (case,) = cases(faults / "ops.yaml", ops=[check], checks=[check])
    with pytest.raises(AssertionError, match=SYMPTOMS[check]):
        case.run()


def test_the_yaml_knows_every_check():
    assert tuple(CHECKS) == CHECK_NAMES


def test_a_float32_op_has_its_derivative_checked_too(faults):
    (case,) = cases(faults / "ops.yaml", ops=["grad.single"], checks=["grad"])
    with pytest.raises(AssertionError, match="finite differences"):
        case.run()


def test_a_healthy_op_passes_all_that_it_claims(faults):
    found = outcomes(faults / "ops.yaml", "healthy")
    assert found.pop("stream").startswith("n/a")
    assert found.pop("cuda").startswith("n/a")
    assert set(found.values()) == {"ok"}


def test_inputs_are_found_for_narrow_conditions(faults):
    for seed in range(5):
        assert outcomes(faults / "ops.yaml", "picky", checks=["runs"], seed=seed) == {"runs": "ok"}


def test_the_table_keeps_failed_and_skipped_apart(faults):
    ops = [
        word for op in ("crash", "stub", "unruled", "healthy", "reference") for word in ("--op", op)
    ]
    output = opgen("test", *ops, "--check", "runs", "--check", "reference", cwd=faults, code=1)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    assert rows["crash"] == rows["stub"] == rows["unruled"] == ["FAIL", "skip"]
    assert rows["healthy"] == ["ok", "ok"]
    assert "FAIL crash runs: the process crashed with SIGSEGV\n  arguments: x=float32[" in output
    assert "fill in csrc/cpu/stub.cpp" in output
    assert "FAIL unruled runs: no shape rule for x" in output

    repeat = re.search(r"FAIL reference reference: .*\n.*\n  repeat: opgen (.*)", output)
    assert repeat[0] in invoke(faults, *shlex.split(repeat[1]), code=1)


def test_a_kernel_that_hangs_fails_its_row(faults):
    output = opgen("test", "--op", "hang", "--timeout", "3", cwd=faults, code=1)
    assert "FAIL hang runs: no answer in 3 s\n" in output


def test_a_check_that_runs_out_of_time_does_not_blame_its_last_call(tmp_path):
    spec = """
        namespace: slow
        abi: python
        ops:
          - func: nap(Tensor x) -> Tensor
            dispatch: {CPU: "naps:nap"}
            tensors: {x: "T[A, B, C, D]", result: like(x)}
    """
    kernel = "import time\ndef nap(x):\n    time.sleep(0.15)\n    return -x\n"
    write(tmp_path, {"ops.yaml": spec, "python/naps.py": kernel})
    invoke(tmp_path, "build")
    output = invoke(tmp_path, "test", "--check", "runs", "--timeout", "8", code=1)
    assert re.search(r"no answer in 8 s, of which the last of \d+ calls .* raise --timeout", output)


def test_an_unbuilt_project_or_an_unknown_name_is_one_error(tmp_path):
    write(tmp_path, {"ops.yaml": "namespace: unbuilt\nops:\n- func: f(Tensor x) -> Tensor"})
    assert "Run `opgen build`" in invoke(tmp_path, "test", code=1)
    assert "did you mean 'vmap'" in invoke(tmp_path, "test", "--check", "vmpa", code=1)
