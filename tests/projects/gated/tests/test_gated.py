import gated
import pytest
import torch


@pytest.mark.parametrize("shape", [(4,), (3, 2), (2, 5, 6)])
def test_gate(shape):
    x = torch.randn(shape)
    assert torch.equal(gated.gate(x), torch.mul(*x.chunk(2, -1)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(4,), (3, 2), (2, 5, 6)])
def test_square(shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    assert torch.equal(gated.square(x, 2.0), x * x * 2)
