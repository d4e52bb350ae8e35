"""A conditional in one dim may choose `dynamic()` or `_`."""

import pytest
import torch
from torch.testing import assert_close

from opgen.spec.analysis.project import read_project
from opgen.spec.diagnostics import InvalidProject
from support.projects import build_and_import, write

SPEC = """
    namespace: chosen
    abi: python
    ops:
      - func: columns(Tensor x, int k) -> Tensor
        dispatch: {CPU: "chosen_kernels:columns"}
        tensors:
          x: T[N, _ if k >= 0 else 3]
          result: int64[N, k if k > 0 else dynamic()]
    """
KERNELS = """
    def columns(x, k):
        order = x.argsort(1)
        return order[:, :k] if k > 0 else order[:, x[0] > 0]
    """


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    files = {"ops.yaml": SPEC, "python/chosen_kernels.py": KERNELS}
    return build_and_import(write(tmp_path_factory.mktemp("chosen"), files), "chosen", {})


def test_each_branch_gives_torchs_result(chosen):
    x = torch.tensor([[3.0, -1, 2, 5], [0, 4, 1, -2]])
    compiled = torch.compile(chosen.columns, fullgraph=True, backend="aot_eager")
    for function in (chosen.columns, compiled):
        assert_close(function(x, 2), x.argsort(1)[:, :2])
        assert_close(function(x, 0), x.argsort(1)[:, [0, 2, 3]])
    assert chosen.columns(x.to("meta"), 2).shape == (2, 2)


def test_the_fixed_branch_is_still_checked(chosen):
    with pytest.raises(RuntimeError, match=r"the kernel returned int64\[2, 4\]"):
        chosen.columns(torch.ones(2, 4), 5)
    with pytest.raises(RuntimeError, match="dim 1 must be 3"):
        chosen.columns(torch.ones(2, 4), -1)


def read(result):
    entry = f"- func: f(Tensor x, int? k) -> Tensor\n  tensors:\n    x: T[N]\n    result: {result}"
    return read_project(f"namespace: m\nops:\n{entry}".encode()).ops[0].rules.results["result"].rule


def test_every_target_gets_the_rule_as_if_it_were_written_out():
    assert read("T[N, dynamic(N) if k is None else k if k > 0 else dynamic()]") == read(
        "T[N, dynamic(N)] if k is None else T[N, k] if k > 0 else T[N, dynamic()]"
    )


def test_too_many_combinations_are_refused_at_once():
    with pytest.raises(InvalidProject, match="past the limit of 64 forms"):
        read(f"T[{'1 if N > 1 else dynamic(), ' * 60}]")
