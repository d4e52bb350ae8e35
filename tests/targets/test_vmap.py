import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")


def kernel_calls(op, function):
    calls = []

    class Count(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **(kwargs or {}))

    with Count():
        function()
    return calls.count(op)


@pytest.mark.parametrize("size", [3, 1, 0])
@pytest.mark.parametrize("dims", [(0, None), (2, None), (None, 1), (1, 0)])
def test_any_in_dims_and_batch_size(zoo, size, dims):
    def batched(shape, dim):
        return torch.randn(shape if dim is None else (*shape[:dim], size, *shape[dim:]))

    x, w = batched((2, 4), dims[0]), batched((4,), dims[1])
    assert_close(torch.vmap(zoo.mul, dims)(x, w), torch.vmap(torch.mul, dims)(x, w))
    first, second = torch.vmap(zoo.two, dims)(x, w)
    assert_close(first, torch.vmap(torch.mul, dims)(x, w))
    assert_close(
        second, first.new_zeros(size, 2) + (x if dims[0] is None else x.movedim(dims[0], 0)).sum(-1)
    )


def test_nested(zoo):
    x, w = torch.randn(3, 2, 4), torch.randn(5, 4)
    result = torch.vmap(torch.vmap(lambda x, w: zoo.two(x, w)[0], (None, 0)), (0, None))(x, w)
    assert_close(result, x[:, None] * w[:, None])


def test_folds_where_it_can_and_loops_elsewhere(zoo):
    x, w, op = torch.randn(3, 2, 4), torch.randn(3, 4), zoo.ops.two.default
    assert kernel_calls(op, lambda: torch.vmap(zoo.two, (0, None))(x, w[0])) == 1
    assert kernel_calls(op, lambda: torch.vmap(zoo.two)(x, w)) == 3
    assert kernel_calls(zoo.ops.mul.default, lambda: torch.vmap(zoo.mul)(x, w)) == 1


def test_a_wrong_shape_is_told_in_terms_of_one_sample(zoo):
    with pytest.raises(RuntimeError, match=r"but got float32\[\(\)\]"):
        torch.vmap(zoo.two)(torch.ones(3))


def test_a_data_dependent_length_raises(zoo):
    with pytest.raises(RuntimeError, match=r"zoo::positives.*data-dependent"):
        torch.vmap(zoo.positives)(torch.ones(2, 2))


def test_mutation(zoo):
    x = torch.zeros(2, 3)
    torch.vmap(zoo.add_, (1, None))(x, torch.tensor([1.0, 2.0]))
    assert x.tolist() == [[1] * 3, [2] * 3]
    with pytest.raises(RuntimeError, match="x is mutated, so vmap must batch it too"):
        torch.vmap(zoo.add_, (None, 0))(x[0], x)


def test_randomness(zoo):
    with pytest.raises(RuntimeError, match="zoo::noise is random"):
        torch.vmap(zoo.noise)(torch.zeros(2, 3))
    draws = torch.vmap(lambda _: zoo.noise(torch.ones(3)), randomness="different")(torch.ones(2))
    assert not torch.equal(draws[0], draws[1])
