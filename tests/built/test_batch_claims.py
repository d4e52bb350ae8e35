"""`...` broadcasts. Only `batchable` or the `pointwise` tag says that its dims are independent."""

import pytest
import torch
from torch.testing import assert_close

from support.commands import invoke, outcomes
from support.projects import build_and_import, write

SPEC = """
    namespace: claims
    abi: python
    ops:
      - func: share(Tensor x) -> Tensor
        dispatch: {CPU: "claims_kernels:share"}
        tensors: &same {"x, result": "T[...]"}
      - func: running(Tensor x, int along) -> Tensor
        dispatch: &cumsum {CPU: "torch:cumsum"}
        tensors: *same
        test: &either_end {values: {along: [0, -1]}}
      - func: last_softmax(Tensor x) -> Tensor
        dispatch:
          CPU: torch:softmax(x, -1)
        tensors: *same
      - func: share_of_floats(Tensor x) -> Tensor
        dispatch: {CPU: "claims_kernels:share_of_floats"}
        dtypes: [int32, float32]
        tensors: *same
      - func: product(Tensor x, Tensor y) -> Tensor
        dispatch: {CPU: "torch:mul"}
        tensors: {"x, y, result": "T[...]"}
      - func: on_an_axis(Tensor x, int along) -> Tensor
        dispatch: *cumsum
        axes: {along: x}
        tensors: *same
      - func: listed(Tensor x, int head_dim) -> Tensor
        dispatch: &counted {CPU: "claims_kernels:counted"}
        tensors: *same
        batchable: [...]
      - func: tagged(Tensor x, int head_dim) -> Tensor
        dispatch: *counted
        tensors: *same
        tags: [pointwise]
      - func: listed_on_an_axis(Tensor x, int along) -> Tensor
        dispatch: *cumsum
        axes: {along: x}
        tensors: *same
        batchable: [...]
      - func: false_list(Tensor x, int along) -> Tensor
        dispatch: *cumsum
        tensors: *same
        batchable: [...]
        test: *either_end
      # A call that reads a size is never sharded, so only the `vmap` check can find these.
      - func: false_tag(Tensor x) -> Tensor
        dispatch:
          CPU: claims_kernels:last_softmax(x, x.numel())
        tensors: *same
        tags: [pointwise]
      - func: false_rows(Tensor x) -> Tensor
        dispatch:
          CPU: claims_kernels:below_the_peak(x, N)
        tensors: {"x, result": "T[N, D]"}
        batchable: [N]
    """
KERNELS = """
    def share(x):
        return x / x.sum()

    def share_of_floats(x):
        return share(x) if x.is_floating_point() else -x

    def counted(x, by):
        counted.calls += 1
        return x * by

    counted.calls = 0

    def last_softmax(x, _count):
        return x.softmax(-1)

    def below_the_peak(x, _rows):
        return x - x.max()
    """


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {"ops.yaml": SPEC, "python/claims_kernels.py": KERNELS}
    return write(tmp_path_factory.mktemp("claims"), files)


@pytest.fixture(scope="module")
def claims(folder):
    return build_and_import(folder, "claims", {})


@pytest.mark.parametrize("in_dim", [0, 1])
def test_samples_do_not_mix_without_a_claim(claims, in_dim):
    x = torch.rand(3, 4)
    assert_close(torch.vmap(claims.share, in_dim)(x), torch.vmap(lambda t: t / t.sum(), in_dim)(x))
    for op in (claims.running, claims.on_an_axis, claims.listed_on_an_axis):
        assert_close(torch.vmap(op, in_dim)(x, along=0), torch.vmap(torch.cumsum, in_dim)(x, dim=0))


@pytest.mark.parametrize("name", ["listed", "tagged"])
def test_a_claim_makes_one_call_whatever_the_arguments_are_named(claims, name):
    from claims_kernels import counted

    x, before = torch.rand(3, 4), counted.calls
    assert_close(torch.vmap(getattr(claims, name))(x, head_dim=2), 2 * x)
    assert counted.calls == before + 1


def test_opgen_check_shows_what_is_claimed(folder):
    rows = {
        line.split()[0]: " ".join(line.split()) for line in invoke(folder, "check").splitlines()
    }
    assert "loops replicates" in rows["share"]
    assert "folds batch dims shards ..." in rows["listed"]
    assert "folds batch dims shards ..." in rows["tagged"]


def test_opgen_test_suggests_the_claim_only_where_it_holds(claims, folder):
    right = [
        "share", "running", "last_softmax", "share_of_floats", "product", "on_an_axis", "listed",
        "tagged", "listed_on_an_axis",
    ]  # fmt: skip
    ops = [word for op in right for word in ("--op", op)]
    output = invoke(folder, "test", *ops, "--check", "vmap")
    (note,) = (line for line in output.splitlines() if "`batchable: [...]`" in line)
    assert note.endswith("): product, on_an_axis")


@pytest.mark.parametrize("op", ["false_list", "false_tag", "false_rows"])
def test_opgen_test_fails_a_false_claim(claims, folder, op):
    with pytest.raises(AssertionError, match="result differs"):
        outcomes(folder / "ops.yaml", op, checks=["vmap"])
