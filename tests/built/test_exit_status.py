"""What `opgen test` can't check fails, unless the YAML doesn't claim it or the machine lacks it."""

import re
from unittest import SkipTest

import pytest
import torch

from opgen.testing import cases
from support.commands import invoke, outcomes
from support.projects import opgen, write

SPEC = """
    namespace: status
    abi: python
    ops:
      - func: wrong_rows(Tensor x, Tensor index) -> Tensor
        dispatch: {CPU: "status_kernels:wrong_rows"}
        tensors: &indexed {x: "T[N, D]", index: "int64[K]", result: "T[K, D]"}
        reference: status_kernels:rows
      - func: misspelt(Tensor x, Tensor index) -> Tensor
        dispatch: {CPU: "status_kernels:misspelt"}
        tensors: *indexed
      - func: rows(Tensor x, Tensor index) -> Tensor
        dispatch: {CPU: "status_kernels:rows"}
        tensors: *indexed
      - func: unruled(Tensor x) -> Tensor
        dispatch: &negation {CPU: "torch:neg"}
      - func: impossible(Tensor x) -> Tensor
        dispatch: *negation
        tensors: &same {"x, result": "T[N]"}
        require: N < 0
      - func: worded(Tensor x, str mode) -> Tensor
        dispatch: {CPU: "torch:neg(x)"}
        tensors: *same
      - func: untraceable(Tensor x) -> Tensor
        dispatch: *negation
        tensors: {x: "T[N]"}
      - func: never_empty(Tensor x) -> Tensor
        dispatch: *negation
        tensors: *same
        samples: status_kernels:one_sample
      - func: half_alone(Tensor x) -> Tensor
        <<: &half
          dispatch: *negation
          dtypes: [float16]
          tensors: *same
          derivatives: {x: -grad}
      - func: half(Tensor x) -> Tensor
        <<: *half
        reference: torch:neg
        tangents: {result: -x_t}
      - func: half_wrong_tangent(Tensor x) -> Tensor
        <<: *half
        reference: torch:neg
        tangents: {result: x_t}
      - func: half_by_fallback(Tensor x) -> Tensor
        dispatch: *negation
        dtypes: [float16]
        tensors: *same
        reference: torch:neg
        fallback: derivatives
      - func: any_dtype(Tensor x) -> Tensor
        dispatch: *negation
        tensors: *same
        derivatives: {x: -grad}
      - func: on_a_gpu(Tensor x) -> Tensor
        dispatch: {CUDA: "torch:neg"}
        tensors: *same
    """
KERNELS = """
    import torch

    def rows(x, index):
        return x[index]

    def wrong_rows(x, index):
        return x[index] + 1

    def misspelt(x, index):
        return x[indx]

    def one_sample():
        yield (torch.rand(3),)
    """


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    files = {"ops.yaml": SPEC, "python/status_kernels.py": KERNELS}
    folder = write(tmp_path_factory.mktemp("status"), files)
    invoke(folder, "generate")
    return folder / "ops.yaml"


@pytest.mark.parametrize(
    ("op", "check", "message"),
    [
        ("wrong_rows", "reference", "result differs.*index has no range.*`index: range"),
        ("misspelt", "runs", "NameError.*index has no range"),
        ("unruled", "runs", "no shape rule for x: add one"),
        ("impossible", "runs", "no draw satisfies `require`"),
        ("worded", "runs", "list its choices in `test.values`"),
        ("half_alone", "grad", "need float32 or float64.*`reference`.*`test.waive`"),
        ("half_wrong_tangent", "tangent", "forward mode gives a slope"),
    ],
)
def test_it_fails_and_names_the_cure(spec, op, check, message):
    with pytest.raises(AssertionError, match=message):
        outcomes(spec, op, checks=[check])


@pytest.mark.parametrize(
    ("op", "check", "outcome"),
    [
        ("rows", "strided", "ok"),
        ("untraceable", "compile", "n/a: .*rule"),
        ("never_empty", "empty", "n/a: `samples` yields no empty tensor"),
        ("half", "grad", "ok"),
        ("half", "tangent", "ok"),
        ("half", "gradgrad", "n/a: .*need float32 or float64"),
        ("half_by_fallback", "grad", "n/a"),
        ("half_by_fallback", "tangent", "ok"),
    ],
)
def test_a_right_op_does_not_fail(spec, op, check, outcome):
    assert re.match(outcome, outcomes(spec, op, checks=["runs", check])[check])


def test_a_wrong_value_beside_an_index_with_no_range_exits_1(spec):
    checks = ["--check", "runs", "--check", "reference"]
    assert "FAIL wrong_rows reference" in opgen("test", spec, "--op", "wrong_rows", *checks, code=1)


def test_a_missing_device_or_a_dtype_of_the_callers_choice_exits_0(spec):
    flags = ["--op", "on_a_gpu", "--op", "any_dtype", "--check", "runs", "--check", "grad"]
    output = invoke(spec.parent, "test", *flags, "--dtype", "bfloat16")
    assert "need float32 or float64" in output
    assert ("skipped (no GPU): on_a_gpu" in output) != torch.cuda.is_available()


def test_a_run_in_which_no_check_passes_exits_1(spec):
    output = invoke(spec.parent, "test", "--op", "rows", "--check", "grad", code=1)
    assert "no check passed" in output


def test_the_last_case_fails_if_none_passed(spec):
    first, last = cases(spec, ops=["rows"], checks=["grad", "tangent"])
    with pytest.raises(SkipTest):
        first.run()
    with pytest.raises(AssertionError, match="no check passed"):
        last.run()
