import pytest
import soft
import torch


@pytest.mark.parametrize("shape", [(5,), (2, 3), (4, 1, 2)])
def test_shrink(shape):
    x = torch.randn(shape)
    assert torch.allclose(soft.shrink(x), torch.nn.functional.softshrink(x))
    assert torch.equal(soft.shrink(x, margin=0.0), x)


@pytest.mark.parametrize("shape", [(2, 3), (5, 1), (7, 16)])
def test_row_sums(shape):
    x, sums = torch.randn(shape), torch.zeros(shape[0])
    x[0, 0] = -1
    soft.row_sums(x, sums)
    assert torch.allclose(sums, x.sum(1), atol=1e-5)
