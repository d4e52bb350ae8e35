"""What `opgen test` draws, and what it says where the YAML leaves it guessing."""

import pytest

from opgen.spec.analysis.project import load_project
from opgen.verify.sampling.samples import Samples
from opgen.verify.sampling.worker import load_subject
from support.commands import invoke
from support.projects import write

SPEC = """
    namespace: drawn
    abi: python
    ops:
      - func: >-
          every(Tensor x, Tensor index, Tensor labels, int k, int[2] by, float p, float q,
          str mode, int? limit=None) -> Tensor
        dispatch: {CPU: "drawn.kernels:first"}
        tensors:
          x, result: T[N, D]
          index: int64[K]
          labels: T[K]
        test:
          sizes: {N: [2000], D: [3, 500]}
          values:
            x: between(2, 3)
            index: range(1, N + 1)
            labels: [-1, 1]
            k: range(D)
            mode: [same, valid]
            limit: [None, 10]
      - func: no_domain(Tensor x) -> Tensor
        dispatch: {CPU: "drawn.kernels:far_logarithm"}
        tensors: &same
          x, result: T[N]
        reference: drawn.kernels:far_logarithm
      - func: offsets(Tensor x, Tensor starts) -> Tensor
        dispatch: {CPU: "drawn.kernels:crash_unless_sorted"}
        tensors:
          x, result: T[N]
          starts: int32[K]
      - func: on_purpose(Tensor x) -> Tensor
        dispatch: {CPU: "torch:round"}
        tensors: *same
        derivatives: {x: grad}
        test:
          waive:
            grad: straight-through
      - func: even(Tensor x, int k=2) -> Tensor
        dispatch: {CPU: "drawn.kernels:needs_even"}
        tensors: *same
        require: N % 2 == 0
        test:
          sizes: {N: 7}
    """
KERNELS = """
    import ctypes

    def first(x, *_):
        return -x

    def far_logarithm(x):
        return (x - 5).log()

    def crash_unless_sorted(x, starts):
        return ctypes.string_at(0) if (starts.diff() < 0).any() else -x

    def needs_even(x, k):
        if k % 2:
            raise ValueError("k must be even")
        return -x
    """


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    files = {"ops.yaml": SPEC, "python/drawn/kernels.py": KERNELS}
    folder = write(tmp_path_factory.mktemp("drawn"), files)
    invoke(folder, "generate")
    return folder / "ops.yaml"


@pytest.fixture(scope="module")
def samples(spec):
    return Samples(load_subject(spec, load_project(spec), "every"), "cpu", "float32", seed=0)


def test_each_dim_meets_each_edge_while_the_others_stay_small_and_unequal(samples):
    shapes = [(*s.values["x"].shape, len(s.values["index"])) for s in samples.thorough()]
    edges = {1, *(edge + step for edge in (8, 32, 64, 128, 256, 1024) for step in (-1, 0, 1))}
    edges |= {2049, 4097}
    for dim in range(3):
        alone = [s for s in shapes if max(s[:dim] + s[dim + 1 :]) < 8]
        assert edges <= {shape[dim] for shape in alone}
    assert all(len(set(shape)) == 3 for shape in shapes[: len(samples.small)])
    assert {shape[:2] for shape in shapes} >= {(2000, 3), (2000, 500)}


def test_values_stay_within_what_is_given_and_reach_its_ends(samples):
    drawn = [sample.values for sample in samples.thorough() if not sample.plan.given]
    for one in drawn:
        rows, columns = one["x"].shape
        assert 2 < one["x"].min() <= one["x"].max() < 3
        assert 1 <= one["index"].min() <= one["index"].max() == rows
        assert set(one["labels"].tolist()) <= {-1, 1}
        assert 0 <= one["k"] < columns
        assert one["p"] != one["q"]
        assert one["by"][0] != one["by"][1]
    pairs = {(one["mode"], one["limit"]) for one in drawn}
    assert pairs == {(mode, limit) for mode in ("same", "valid") for limit in (None, 10)}


def test_it_names_what_the_yaml_leaves_unsaid(spec):
    ops = [word for op in ("no_domain", "offsets", "on_purpose", "even") for word in ("--op", op)]
    checks = [word for c in ("runs", "opcheck", "grad", "reference") for word in ("--check", c)]
    output = invoke(spec.parent, "test", *ops, *checks, code=1)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    assert rows["no_domain"] == rows["offsets"] == ["FAIL", "skip", "skip", "skip"]
    assert rows["on_purpose"] == ["ok", "ok", "waived", "n/a"]
    assert rows["even"] == ["ok", "ok", "n/a", "n/a"]
    assert (
        "no_domain runs: the drawn inputs give NaN: say which are valid in `test.values`" in output
    )
    assert "crashed with SIGSEGV; starts has no range, so its values were a guess" in output
    assert "waived grad (straight-through): on_purpose" in output
    assert "some guesses for k were refused (k must be even)" in output
    assert "`test.sizes` were left out: no valid input has N=7" in output
    assert output.endswith(", 1 waived\n")


def test_arguments_that_nothing_confines_are_also_zero_negative_and_large(samples):
    given = [sample.plan.given for sample in samples.unusual if sample.plan.given]
    floats = [{name: value} for name in "pq" for value in (0.0, -0.6, 2.7)]
    assert given == [{"by": [value] * 2} for value in (0, -1, -2)] + floats


def test_quick_draws_few_and_small_samples(spec):
    subject = load_subject(spec, load_project(spec), "every")
    quick = Samples(subject, "cpu", "float32", seed=0, is_quick=True)
    assert max(size for one in quick.thorough() for size in one.plan.sizes.values()) == 33
    assert len(quick.small) == 4
