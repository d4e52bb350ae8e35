"""Derivatives of mutating ops: what they copy, count and refuse."""

import gc
import weakref

import pytest
import torch
from torch.autograd import forward_ad, grad
from torch.testing import assert_close

from opgen.verify.bench.memory import peak_bytes
from support.differential import error_of, numbers


def leaf(*shape):
    return numbers(*shape or (4,), start=1).requires_grad_()


def test_the_old_value_is_copied_only_for_a_formula_that_needs_it(whole):
    def copies(call, *flags):
        x, w = (torch.ones(10_000).requires_grad_(flag) * 1 for flag in flags)
        return round(peak_bytes(lambda: call(x, w), "cpu") / x.nbytes, 2)

    assert copies(whole.scale_, True, False) == 0
    assert copies(whole.scale_, True, True) == 1
    assert copies(torch.no_grad()(whole.scale_), True, True) == 0
    assert copies(lambda x, w: whole.scale_(x[1:], w[1:]), True, False) == 0
    assert copies(lambda x, w: whole.exp_(x), True, True) == 0
    assert copies(lambda x, w: whole.exp_(x[1:]), True, True) == 0
    assert copies(lambda x, w: whole.square_into(x, out=w), True, True) == 0
    assert copies(lambda x, w: whole.step([x], [w], torch.ones(())), True, True) == 0


@pytest.mark.parametrize("part", [..., slice(1, 3)])
def test_each_write_counts_once(whole, part):
    x, total, buffer = leaf() * 1, leaf() * 1, leaf() * 1
    whole.scale_(x[part] if part is not ... else x, leaf()[part])
    whole.add_and_scale(leaf()[part], x[part], total[part])
    whole.remember(leaf()[part], buffer[part])
    assert (x._version, total._version, buffer._version) == (2, 1, 1)


def test_under_no_grad_a_leaf_may_be_written(whole):
    x = leaf()
    with torch.no_grad():
        assert whole.scale_(x, leaf()) is x
    assert x.is_leaf and x.requires_grad and x._version == 1
    assert_close(x, leaf() ** 2)


def overwrite_new_value(ops, part):
    x = leaf() * 1
    ops.exp_(x[part] if part else x)
    x.add_(1)
    x.sum().backward()


def overwrite_saved_input(ops):
    x, w = leaf() * 1, numbers(4)
    ops.scale_(x, w)
    w.add_(1)
    x.sum().backward()


def overwrite_what_another_saved(ops):
    x = leaf().exp()
    ops.scale_(x, leaf())
    x.sum().backward()


def view_from_no_grad(ops):
    x = leaf() * 1
    with torch.no_grad():
        view = x[:2]
    ops.scale_(view, leaf(2))


TORCHS_ERRORS = [
    ("a leaf Variable that requires grad", lambda ops: ops.scale_(leaf(), numbers(4))),
    ("a leaf Variable that requires grad", lambda ops: ops.step([leaf()], [leaf()], leaf()[0])),
    ("a leaf Variable that requires grad", lambda ops: ops.wave_(leaf(), numbers(4))),
    ("a view of a leaf Variable", lambda ops: ops.exp_(leaf()[:2])),
    ("is being modified inplace", lambda ops: ops.scale_(numbers(2, 4).unbind()[0], leaf())),
    ("A view was created in no_grad mode", view_from_no_grad),
    ("modified by an inplace operation", lambda ops: overwrite_new_value(ops, None)),
    ("modified by an inplace operation", lambda ops: overwrite_new_value(ops, slice(2))),
    ("modified by an inplace operation", overwrite_saved_input),
    ("modified by an inplace operation", overwrite_what_another_saved),
]


@pytest.mark.parametrize(("words", "call"), TORCHS_ERRORS, ids=range(len(TORCHS_ERRORS)))
def test_errors_that_torch_has_too(whole, plain, words, call):
    (kind, message), expected = (error_of(call, ops) for ops in (whole, plain))
    assert kind is expected[0]
    assert words in message and words in expected[1]


def test_calls_that_look_alike_are_each_checked(whole):
    for _ in range(2):
        whole.scale_((x := leaf() * 1)[:2], x[2:])
        with pytest.raises(RuntimeError, match="some elements of the input tensor and the written"):
            whole.scale_((x := leaf() * 1)[:2], x[1:3])
        with pytest.raises(RuntimeError, match="a view of a leaf Variable"):
            whole.scale_(leaf()[:2], x[2:])


def test_the_wrapper_and_the_dispatcher_agree(whole):
    def observe(ops):
        x, w, last = leaf(), leaf(), numbers(4)
        total = x * 2
        square = ops.add_and_scale(w, y := x * 1, total)[1]
        ops.scale_(y[1:], w[1:])
        results = [y, total, square, ops.remember(y, last), last]
        return results, grad(sum(results).sum(), [x, w]), [one._version for one in results]

    assert_close(observe(whole), observe(whole.ops))


def test_a_refused_write_changes_nothing(whole):
    x, total = leaf() * 1, leaf()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        whole.add_and_scale(leaf(), x, total)
    assert x._version == 0 and x.grad_fn.name() == "MulBackward0"


def test_an_input_that_shares_the_written_memory_is_seen_as_it_was(whole):
    x = leaf()
    whole.scale_(y := x * 1, y)
    assert_close(grad(y.sum(), x)[0], 2 * x.detach())
    whole.scale_((y := x * 1)[:2], y[2:])
    assert_close(grad(y[:2].sum(), x)[0], x.detach().roll(2))


@pytest.mark.parametrize("op", ["scale_", "wave_"])
def test_an_input_that_shares_the_base_also_under_vmap(whole, plain, op):
    def gradient(write):
        def function(x):
            write((y := x * 1)[0], y[1])
            return y

        x = leaf(2, 2, 3)
        return [grad(f(x).square().sum(), x) for f in (function, torch.vmap(function))]

    expected = gradient(lambda x, w: getattr(plain, op)(x, w.clone()))
    assert_close(gradient(getattr(whole, op)), expected)


def test_a_tensor_that_is_written_twice_has_no_derivative(whole):
    x = leaf() * 1
    with pytest.raises(RuntimeError, match=r"whole::step: .* if it is passed twice"):
        whole.step([x, x[:]], [numbers(4)] * 2, numbers())


def test_a_non_differentiable_buffer_loses_its_history_and_its_tangent(whole):
    base = (x := leaf()) * 1
    whole.remember(numbers(2), base[:2])
    assert grad(base.sum(), x)[0].tolist() == [0, 0, 1, 1]
    with forward_ad.dual_level():
        whole.remember(numbers(4), dual := forward_ad.make_dual(numbers(4), torch.ones(4).double()))
        assert not forward_ad.unpack_dual(dual).tangent.any()


def test_one_gradient_of_several_through_a_large_view(whole):
    x, w = leaf(2, 5000), leaf(5000)
    whole.scale_((y := x * 1)[0], w)
    assert_close(grad(y.sum(), x, retain_graph=True)[0], torch.stack([w, w**0]).detach())
    assert_close(grad(y.sum(), w)[0], x.detach()[0])
    whole.scale_((y := x * 1)[0], w)
    y.sum().backward()
    assert_close(x.grad[0], w.detach())


@pytest.mark.parametrize("part", [None, slice(2)])
def test_a_graph_that_is_dropped_is_freed(whole, part):
    gc.disable()
    try:
        x = leaf() * 1
        whole.exp_(x[part] if part else x)
        whole.scale_(x[part] if part else x, leaf(2) if part else leaf())
        memory = weakref.ref(x.untyped_storage())
        del x
        assert memory() is None
    finally:
        gc.enable()


def test_the_returned_tensor_is_the_argument_inside_a_transform(whole):
    def function(w):
        returned = whole.scale_(x := torch.ones_like(w), w.detach())
        x.mul_(w)
        return returned.sum()

    assert_close(torch.func.grad(function)(numbers(3)), numbers(3))


@pytest.mark.parametrize("op", ["scale_", "remember", "wave_"])
def test_a_compiled_backward_sees_the_old_value_of_a_graph_input(whole, op):
    def gradients(function):
        x, w = leaf(), numbers(4, start=9).requires_grad_(op != "remember")
        result = function(x * 1, w * 1)
        return grad(result.sum(), [x, w] if w.requires_grad else x)

    torch.compiler.reset()
    # This backend has Inductor's partitioner, which chooses what to compute again.
    compiled = torch.compile(
        getattr(whole, op), fullgraph=True, backend="aot_eager_decomp_partition"
    )
    assert_close(gradients(compiled), gradients(getattr(whole, op)))


def refuse_to_save(tensor):
    raise MemoryError("no room")


@pytest.mark.parametrize("part", [..., slice(1, 3)])
def test_a_write_that_could_not_save_raises_in_backward(whole, part):
    x, w = leaf() * 1, leaf()[part]
    hooks = torch.autograd.graph.saved_tensors_hooks(refuse_to_save, lambda tensor: tensor)
    with hooks, pytest.raises(MemoryError):
        whole.scale_(x if part is ... else x[part], w)
    with pytest.raises(RuntimeError, match="scale_: can't differentiate a call that raised"):
        x.sum().backward()


def test_a_write_that_could_not_save_an_inference_tensor_raises_in_backward(whole):
    x, w = leaf() * 1, torch.inference_mode()(numbers)(4)
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        whole.scale_(x, w)
    with pytest.raises(RuntimeError, match="scale_: can't differentiate a call that raised"):
        x.sum().backward()


def test_a_retained_gradient_follows_a_write_beside_a_result(whole):
    x, mean = torch.var_mean(leaf(2, 4), 0)
    x.retain_grad()
    mean.retain_grad()
    whole.square_(x)
    x.mul_(2)
    (10 * x + 3 * mean).sum().backward()
    assert (x.grad.tolist(), mean.grad.tolist()) == ([10] * 4, [3] * 4)


@pytest.mark.parametrize("is_list", [False, True])
def test_retained_gradients_follow_a_write_to_several_tensors(whole, is_list):
    x, y = leaf() * 1, leaf() * 1
    x.retain_grad()
    y.retain_grad()
    if is_list:
        whole.step([x, y], [leaf(), leaf()], leaf()[0])
    else:
        whole.add_and_scale(leaf(), x, y)
    (10 * x + 3 * y).sum().backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([10] * 4, [3] * 4)


def test_a_second_output_that_retains_its_gradient_is_not_written(whole):
    variance, mean = torch.var_mean(leaf(2, 4), 0)
    variance.retain_grad()
    mean.retain_grad()
    with pytest.raises(RuntimeError, match="scale_: can't write to a tensor that retains its grad"):
        whole.scale_(mean, leaf())
    assert mean._version == 0
