"""What `opgen test` and `opgen bench` make of an op with several kernels."""

import json
import re

import pytest
import torch

from support.commands import invoke
from support.projects import build_and_import, write

FILES = {
    "ops.yaml": """
        namespace: branches
        abi: python
        ops:
          - func: twice(Tensor x) -> Tensor
            dtypes: [float32, float64]
            tensors:
              x, result: T[N, D]
            reference: branch_kernels:twice
            dispatch:
              CPU:
                - name: fast
                  kernel: branch_kernels:drops_a_row
                  dtypes: [float32]
                  when: D % 96 == 0 and N > 300
                - name: absent
                  kernel: no_such_package:twice
                  needs: no_such_package
                - name: plain
                  kernel: branch_kernels:twice
              CUDA:
                - name: hopper
                  kernel: branch_kernels:on_hopper
                  when: capability() == 90
                - name: plain
                  kernel: branch_kernels:twice
                  when: capability() >= 80

          - func: given(Tensor x) -> Tensor
            tensors:
              x, result: T[N]
            require: x.is_cpu
            samples: branch_kernels:short_ones
            dispatch:
              CPU:
                - {name: long, kernel: "branch_kernels:twice", when: N > 2}
                - {name: short, kernel: "branch_kernels:twice"}

          - func: on_host(Tensor x) -> Tensor
            tensors:
              x, result: T[N]
            require: x.is_cpu and not x.is_cuda
            dispatch: {CPU: "branch_kernels:twice"}

          - func: by_layout(Tensor x, Tensor padded) -> Tensor
            dtypes: [float32, float16]
            tensors:
              x, result: T[N, D]
              padded: aligned(T[N, D], 16)
            strided: [x]
            dispatch:
              CPU:
                - {name: half, kernel: "branch_kernels:twice(x)", when: x.element_size() == 2}
                - {name: tall, kernel: "branch_kernels:twice(x)", when: x.stride(0) < x.stride(1)}
                - {name: dense, kernel: "branch_kernels:twice(x)", when: padded.is_contiguous()}
                - {name: gaps, kernel: "branch_kernels:twice(x)", when: padded.stride(0) > D}

          - func: by_mode(Tensor x) -> Tensor
            tensors:
              x, result: T[N]
            samples: branch_kernels:short_ones
            reference: branch_kernels:twice
            dispatch:
              CPU:
                - {name: training, kernel: "branch_kernels:hungry", when: needs_grad(x)}
                - {name: wrong, kernel: "branch_kernels:drops_a_row"}
        """,
    "python/branch_kernels.py": """
        import torch

        def twice(x):
            return 2 * x

        def drops_a_row(x):
            return torch.cat([2 * x[:-1], x[-1:]])

        def on_hopper(x):
            raise LookupError("the Hopper kernel ran")

        def hungry(x):
            return 2 * x + torch.zeros(1_000_000).sum()

        def short_ones():
            yield torch.ones(2)
        """,
}


@pytest.fixture(scope="module")
def branches(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("branches"), FILES)
    package = build_and_import(folder, "branches", {})
    package.folder = folder
    return package


def test_a_wrong_fast_kernel_has_a_row_that_fails(branches):
    flags = ["--check", "runs", "--check", "reference", "--device", "cpu"]
    output = invoke(branches.folder, "test", *flags, code=1)
    rows = dict(re.findall(r"^(\S+) +((?:ok|FAIL|skip|n/a) .*)$", output, re.M))
    assert {name: row.split() for name, row in rows.items()} == {
        "twice[fast]": ["ok", "FAIL"],
        "twice[absent]": ["skip", "skip"],
        "twice[plain]": ["ok", "ok"],
        "twice[hopper]": ["n/a", "n/a"],
        "given[long]": ["FAIL", "skip"],
        "given[short]": ["ok", "n/a"],
        "on_host": ["ok", "n/a"],
        **{f"by_layout[{name}]": ["ok", "n/a"] for name in ("half", "tall", "dense", "gaps")},
        "by_mode[training]": ["ok", "ok"],
        "by_mode[wrong]": ["ok", "FAIL"],
    }
    assert "arguments: x=float32[301, 96]\n" in output
    assert "--op twice --kernel fast --check reference" in output
    assert "skipped (the kernel needs no_such_package, which is not installed)" in output
    assert "yields nothing that isn't empty and fits long" in output


def test_one_kernel_can_be_named(branches):
    flags = ["--op", "twice", "--device", "cpu", "--check", "reference"]
    assert "\n1 passed, 0 failed" in invoke(branches.folder, "test", *flags, "--kernel", "plain")
    assert "did you mean 'fast'" in invoke(branches.folder, "test", "--kernel", "fats", code=1)


def test_each_kernel_is_timed_on_a_call_that_fits_it(branches):
    flags = ["--op", "twice", "--device", "cpu", "--dtype", "float32", "--size", "N=400", "--json"]
    output = invoke(branches.folder, "bench", *flags)
    rows = {row["kernel"]: row for row in json.loads(output[output.index("{") :])["rows"]}
    assert [name for name, row in rows.items() if row["seconds"]] == ["fast", "plain"]
    assert int(re.fullmatch(r"x=float32\[400, (\d+)\]", rows["fast"]["arguments"])[1]) % 96 == 0


def test_a_kernel_for_training_is_timed_as_itself(branches):
    output = invoke(branches.folder, "bench", "--kernel", "training", "--json")
    (row,) = json.loads(output[output.index("{") :])["rows"]
    assert row["peak_bytes"]["op"] >= 4_000_000


def test_capability_chooses_on_a_pretended_gpu(branches, monkeypatch):
    def call_on(capability):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: capability)
        with torch._subclasses.FakeTensorMode():
            return branches._generated._ops.twice_cuda(torch.empty(2, 3, device="cuda"))

    assert call_on((8, 6)).is_cuda
    with pytest.raises(LookupError, match="the Hopper kernel ran"):
        call_on((9, 0))
    with pytest.raises(RuntimeError, match=r"plain requires .* >= 80, but capability\(\) = 75"):
        call_on((7, 5))
