import pytest
import torch


def test_two_arguments_are_copied_back_after_being_made_contiguous(zoo):
    x, residual, weight = torch.randn(4, 3).T, torch.randn(3, 8)[:, ::2], torch.randn(4)
    total = x + residual
    assert zoo.fused_add_rms_norm(x, residual, weight) is None
    torch.testing.assert_close(residual, total)
    torch.testing.assert_close(x, torch.rms_norm(total, [4], weight, 1e-6))


def test_mutated_arguments_are_returned_themselves(zoo):
    x, out = torch.ones(2, 2).T, torch.empty(2, 2).T
    assert zoo.add_(x, torch.ones(2)) is x
    assert zoo.add_out(x, x, out=out) is out
    assert out.tolist() == [[4, 4], [4, 4]]


def test_overwriting_a_saved_tensor_gives_autograds_error(zoo):
    for overwrite in (zoo.add_, lambda x, y: zoo.fused_add_rms_norm(x, y, y.clone())):
        saved = torch.ones(2)
        product = torch.ones(2, requires_grad=True) * saved
        overwrite(saved, torch.ones(2))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()


def test_differentiating_through_a_mutation_raises(zoo):
    leaf = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        zoo.add_(leaf, torch.ones(2))
    buffer = torch.ones(2)
    zoo.add_(buffer, leaf)
    with pytest.raises(NotImplementedError, match="zoo::add_"):
        buffer.sum().backward()
    with pytest.raises(NotImplementedError, match="zoo::add_"):
        torch.func.jvp(lambda x: zoo.add_(x * 1, buffer), (leaf,), (leaf,))


@pytest.mark.skipif(not hasattr(torch.Tag, "inplace"), reason="this torch lacks the tags")
def test_tags(zoo):
    def tags(op):
        return set(op.tags) & {torch.Tag.inplace, torch.Tag.out}

    assert tags(zoo.ops.add_.default) == {torch.Tag.inplace}
    assert tags(zoo.ops.add.out) == set()  # Inductor would take it for a twin of `add`
    assert tags(zoo.ops.fused_add_rms_norm.default) == set()


def test_an_optional_output_is_the_kernels_own_when_absent(zoo):
    x, out = torch.ones(2), torch.empty(2)
    assert zoo.doubled_into(x).tolist() == [2, 2]
    assert zoo.doubled_into(x, out) is out
    assert out.tolist() == [2, 2]


@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore")
def test_jit_trace(zoo):
    def function(x, residual):
        zoo.fused_add_rms_norm(x, residual, torch.ones(2))
        return x + residual

    traced = torch.jit.trace(function, (torch.ones(2), torch.ones(2)), check_trace=False)
    inputs = torch.randn(2, 2)
    torch.testing.assert_close(traced(*inputs.clone()), function(*inputs.clone()))
