"""What `kernel_api: aten` has beyond the stable API."""

import pytest
import torch


@pytest.fixture
def ops(built):
    return built("native", "aten_zoo")


def test_every_type_reaches_the_kernel(ops):
    generator = torch.Generator().manual_seed(5)
    assert ops.describe(3, 2j, [torch.ones(1), None], [4], generator) == "Long 2 2 4 5"
    assert ops.describe(0.5, 0j, []) == "Double 0 0 -1 0"


def test_a_cpp_composite_returns_a_view_and_is_transformed(ops):
    x = torch.ones(2, 3, requires_grad=True)
    assert ops.first_row(x)._base is x
    gradients = torch.vmap(torch.func.grad(lambda x: ops.first_row(x).sum()))(x[None])
    assert gradients.tolist() == [[[1] * 3, [0] * 3]]


def test_running_out_of_memory(ops):
    with pytest.raises(torch.OutOfMemoryError):
        ops.huge(torch.ones(1))


def test_a_scalar_that_is_an_integer_stays_one(ops):
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(ops.parity(x, 2**60), x)[0] == 1
    assert ops.parity(x, 2**53) == 1
    with pytest.raises(RuntimeError, match="requires s != 9007199254740993"):
        ops.parity(x, 2**53 + 1)


def test_a_call_fits_atens_own_types(ops):
    assert ops.typed(torch.ones(4, dtype=torch.float16), [1, 2]) == "Half3[1, 2][4]1"
    assert ops.typed(torch.ones(4, dtype=torch.bfloat16), 5) == "BFloat163[5, 5][4]1"


def test_returned_lists_are_converted_at_each_level(ops):
    assert ops.nested(torch.ones(1)) == ([[1, 2], [], [3]], [[0.5, 2.0]], [True, False])
