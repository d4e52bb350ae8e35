"""`existing`: a function is tested as it is, and what it lacks is told from what is wrong."""

import re

import pytest
import torch

from opgen.spec.analysis.project import load_project
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.worker import load_subject
from support.commands import invoke, outcomes
from support.projects import ROOT, copy_project, opgen, write


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return copy_project("audit", tmp_path_factory) / "ops.yaml"


@pytest.fixture(autouse=True)
def without_inductor(monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")


def outcome(spec, op, check):
    return outcomes(spec, op, checks=["runs", check])[check]


def test_a_complete_function_lacks_nothing(spec):
    found = outcomes(spec, "rms_norm")
    unclaimed = {"opcheck", "invariant", "autogen", "sharding", "onnx"}
    on_a_gpu = set() if torch.cuda.is_available() else {"cuda", "stream"}
    assert {check for check, how in found.items() if how != "ok"} == unclaimed | on_a_gpu


@pytest.mark.parametrize(
    ("op", "check", "expected"),
    [
        ("sine", "grad", "ok"),
        ("sine", "compile", "ok"),
        ("sine", "tangent", "lacks: NotImplementedError: You must implement the jvp"),
        ("sine", "gradgrad", "lacks: autograd doesn't record its backward"),
        ("sine", "vmap", "lacks: RuntimeError: In order to use an autograd.Function"),
        ("forward_only", "grad", "lacks: RuntimeError: this kernel doesn't support"),
        ("sine_", "grad", "ok"),
        ("raw_", "grad", "lacks: it records no gradient"),
        ("raw", "grad", "lacks: it records no gradient"),
        ("raw", "gradgrad", "lacks: it records no gradient"),
        ("raw", "vmap", "lacks"),
        ("raw", "strided", "ok"),
        ("scaled", "grad", "lacks: it has no gradient for scale"),
        ("scaled", "tangent", "ok"),
        ("scaled_by_a_constant", "grad", "ok"),
        ("picky", "empty", "lacks: AssertionError: x is empty"),
        ("in_place", "reference", "ok"),
        ("in_place", "grad", "ok"),
        ("in_place", "repeat", "ok"),
        ("sine", "offsets", "ok"),
        ("largest", "grad", "ok"),
        ("largest", "compile", "ok"),
    ],
)
def test_a_refusal_is_no_failure(spec, op, check, expected):
    assert outcome(spec, op, check).startswith(expected)


@pytest.mark.parametrize(
    ("op", "check", "message"),
    [
        ("wrong_slope", "grad", "but finite differences give"),
        ("wrong_slope_", "grad", "but finite differences give"),
        ("wrong_shape", "grad", "returned an invalid gradient"),
        ("in_place", "mutation", "the kernel changed x"),
        # It refuses the layouts that come before this one.
        ("picky", "strided", "result differs.*the layout: x transposed"),
        (
            "breaks_its_rule",
            "runs",
            r"returned float32\[\(\)\] for result, whose rule is T\[N, D\]",
        ),
        ("absent", "runs", "can't import theirlib:absent"),
    ],
)
def test_a_wrong_value_is_one(spec, op, check, message):
    with pytest.raises(AssertionError, match=message):
        outcome(spec, op, check)


def test_a_stride_that_never_reaches_the_kernel_passes_nothing(spec):
    output = invoke(
        spec.parent, "test", "--op", "copies_first", "--check", "offsets", "--device", "cpu", code=1
    )
    assert "skipped (`offsets` needs a call that fills 8.6 GB" in output


def test_dispatch_lists_its_devices(spec):
    (op,) = (one for one in load_project(spec).existing if one.schema.name == "on_a_gpu")
    assert [device.type for device in op.devices] == ["cuda"]


def test_an_axis_arrives_as_it_was_given(spec):
    subject = load_subject(spec, load_project(spec), "largest")
    (passed,) = (one for one in subject.op.kernels[0].arguments if one.keyword == "dim")
    assert type(passed.expr).__name__ == "ValueRef"
    assert {one.values["dim"] for one in Samples(subject, "cpu", "float32", 0).small} == {
        -2,
        -1,
        0,
        1,
    }


def test_nothing_is_written_and_a_lack_exits_0(spec):
    before = sorted(spec.parent.rglob("*"))
    flags = ["--op", "sine", "--check", "grad", "--check", "vmap"]
    output = opgen("test", *flags, cwd=spec.parent, env={"PYTHONDONTWRITEBYTECODE": None})
    assert re.search(r"^sine +ok +lacks$", output, re.M)
    assert "\nlacks vmap (RuntimeError: In order to use" in output
    assert output.endswith("1 passed, 0 failed, 0 skipped, 0 n/a, 1 lacking\n")
    assert "nothing to generate or build" in invoke(spec.parent, "generate", code=1)
    assert "sine: `existing`" in invoke(spec.parent, "check")
    assert sorted(spec.parent.rglob("*")) == before


def test_ops_can_move_one_at_a_time(tmp_path):
    spec = """
        namespace: halfway
        abi: python
        ops:
          - func: stays(Tensor x) -> Tensor
            existing: torch:neg
            tensors: &same {"x, result": "T[N]"}
          - func: moved(Tensor x) -> Tensor
            dispatch: {CPU: "torch:neg"}
            tensors: *same
    """
    write(tmp_path, {"ops.yaml": spec})
    assert "1 passed" in invoke(tmp_path, "test", "--op", "stays", "--check", "runs")
    invoke(tmp_path, "generate")
    assert "2 passed" in invoke(tmp_path, "test", "--check", "runs")
    assert "stays" not in (tmp_path / "python/halfway/_generated/_ops.py").read_text()


@pytest.mark.parametrize("page", ["README.md", "docs/existing.md"])
def test_the_first_example_of_the_docs_runs(tmp_path, page):
    text = (ROOT / page).read_text()
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)))
    write(tmp_path, {"ops.yaml": blocks["yaml"], "plain.py": blocks.get("python", "")})
    shown = blocks.get("console", "\n0 failed").partition("\n")[2]
    assert shown in opgen(
        "test", "--quick", "--device", "cpu", cwd=tmp_path, code=int("FAIL" in shown)
    )
