import pytest
import torch
from torch import bfloat16, float16, float32, float64, int64
from torch._subclasses import FakeTensor, FakeTensorMode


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
