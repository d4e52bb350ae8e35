import weakref

import pytest
import torch
from torch import bfloat16, float16, float32, float64, int64
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils.checkpoint import checkpoint


@pytest.fixture(params=["cpu", "cuda"])
def ones(request, zoo):
    """Makes tensors inside a bfloat16 autocast block. CUDA ones are fake, and need no GPU."""
    device = request.param

    def make(dtype, *shape):
        return torch.ones(shape or (2,), dtype=dtype, device=device)

    if device == "cpu":
        with torch.autocast("cpu", dtype=bfloat16):
            yield make
        return
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", bfloat16)
    with FakeTensorMode():
        yield make
    torch.set_autocast_enabled("cuda", False)
    torch.set_autocast_dtype("cuda", before)


def test_fp32_computes_wide_and_output_restores(zoo, ones):
    assert zoo.mul(ones(float16), ones(bfloat16)).dtype == float16
    assert zoo.mul(ones(float32), ones(bfloat16)).dtype == float32
    assert zoo.mul(ones(float64), ones(float64)).dtype == float64


def test_lower_precision(zoo, ones):
    assert zoo.gemm(ones(float32, 2, 2), ones(float16, 2, 2)).dtype == bfloat16


def test_a_result_with_its_own_dtype_keeps_it(zoo, ones):
    out, lse = zoo.attention(*[ones(float16, 1, 2, 2)] * 3)
    assert (out.dtype, lse.dtype) == (float16, float32)


def test_casts_go_element_by_element_and_spare_what_is_mutated(zoo, ones):
    xs = [ones(bfloat16), ones(int64), ones(float32), ones(float64)]
    seen = zoo.dtypes_seen(xs, ones(bfloat16), ones(float16), ones(float32))
    assert seen == "float32 int64 float32 float64 float32 float16 bfloat16"
    assert xs[0].dtype == bfloat16
    seen = zoo.dtypes_seen([ones(float16)], ones(int64), ones(float32), None)
    assert seen == "float16 int64 float32"


def test_the_innermost_block_decides(zoo, ones):
    x = ones(float32, 2, 2)
    with torch.autocast(x.device.type, enabled=False):
        assert zoo.gemm(x, x).dtype == float32


def test_kernels_and_formulas_run_with_autocast_off(zoo):
    q, k, v = (torch.randn(1, 3, 4, requires_grad=True) for _ in range(3))
    out, _ = zoo.attention(q, k, v)
    (expected,) = torch.autograd.grad(out.sum(), q, retain_graph=True)
    with torch.autocast("cpu", dtype=bfloat16):
        assert torch.equal(torch.autograd.grad(out.sum(), q)[0], expected)


def test_an_out_dtype_that_is_given_wins_over_output(zoo, ones):
    x = ones(float16, 2, 2)
    assert zoo.gemm_restored(x, x).dtype == float16
    assert zoo.gemm_restored(x, x, float32).dtype == float32


def test_what_shares_a_mutated_tensors_dtype_is_not_cast(zoo, ones):
    assert zoo.add_out(ones(float32), ones(float32), out=ones(float32)).dtype == float32


@pytest.mark.parametrize("device", ["xpu", "mps"])
def test_the_policy_holds_on_other_devices(zoo, device):
    with FakeTensorMode() as mode:
        x = FakeTensor(mode, torch.empty(2, dtype=float16, device="meta"), torch.device(device, 0))
        assert zoo.anywhere(x).dtype == float16
        torch.set_autocast_enabled(device, True)
        try:
            assert zoo.anywhere(x).dtype == float32
        finally:
            torch.set_autocast_enabled(device, False)


@pytest.mark.parametrize("transform", [torch.vmap, lambda f: torch.vmap(torch.vmap(f))])
def test_a_composites_policy_holds_under_vmap(edges, transform):
    x = torch.full([2, 1, 4], 300, dtype=float16)
    with torch.autocast("cpu", dtype=float16):
        assert transform(edges.energy)(x).flatten().tolist() == [360_000] * 2
    assert transform(edges.energy)(x).isinf().all()


@pytest.mark.parametrize(
    ("device", "expected"), [("cuda", [float16, float32]), ("cpu", [float32, bfloat16])]
)
def test_only_tensors_on_the_autocasts_device_are_cast(edges, device, expected):
    torch.set_autocast_enabled(device, True)
    try:
        with FakeTensorMode():
            results = edges.arrived(torch.ones(2, device="cuda"), torch.ones(2))
    finally:
        torch.set_autocast_enabled(device, False)
    assert [result.dtype for result in results] == expected


def casts_in(function, **options):
    """How many times `function` casts a tensor with elements, in ten calls."""
    with torch.profiler.profile(record_shapes=True) as run, torch.autocast("cpu", **options):
        for _ in range(10):
            function()
    return sum(e.name == "aten::_to_copy" and 0 not in e.input_shapes[0] for e in run.events())


@pytest.mark.parametrize("cache_enabled", [True, False])
@pytest.mark.parametrize("requires_grad", [True, False])
def test_a_weight_is_cast_as_often_as_for_mm(edges, cache_enabled, requires_grad):
    w, x = torch.ones(2, 2, requires_grad=requires_grad), torch.ones(2, 2, dtype=bfloat16)
    ours, torchs = (
        casts_in(lambda f=f: f(w, x), cache_enabled=cache_enabled)
        for f in (edges.arrived, torch.mm)
    )
    assert ours == torchs == (1 if cache_enabled and requires_grad else 10)


def test_a_weights_cast_is_never_stale(edges):
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    with torch.autocast("cpu"):
        with torch.no_grad():
            edges.arrived(w, x)
        edges.arrived(w, x)[0].sum().backward()
        assert w.grad.tolist() == [1, 1]
        with torch.no_grad():
            w.add_(1)
        assert edges.arrived(w, x)[0].tolist() == [2, 2]
        with torch.autocast("cpu", dtype=float16):
            assert edges.arrived(w, x)[0].dtype == float16
    w.data.add_(1)  # which no version counts
    with torch.autocast("cpu", dtype=float16):
        assert edges.arrived(w, x)[0].tolist() == [3, 3]


def test_nor_is_it_kept_after_the_block(edges):
    w = torch.ones(2, requires_grad=True)
    with torch.autocast("cpu"):
        edges.arrived(w, w)
    memory = weakref.ref(w.untyped_storage())
    del w
    assert memory() is None


def test_checkpointed_calls_share_a_cast(edges):
    def function(x):
        return edges.arrived(w, x)[0] * x

    w, x = torch.full([2], 3.0, requires_grad=True), torch.ones(2)
    with torch.autocast("cpu"):
        result = checkpoint(
            function, checkpoint(function, x, use_reentrant=False), use_reentrant=False
        )
    assert torch.autograd.grad(result.sum(), w)[0].tolist() == [6, 6]
