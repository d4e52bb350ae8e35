"""The rarer sides of derivatives that opgen derives, in one project that needs no compiler."""

import sys

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.autograd.functional import jacobian
from torch.testing import assert_close

from support.commands import invoke
from support.differential import numbers
from support.projects import ROOT, build_and_import, copy_project

pytestmark = pytest.mark.filterwarnings("ignore:.*has no cpu kernel")


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    return build_and_import(copy_project("corners", tmp_path_factory), "corners", {})


def leaf(*shape):
    return numbers(*shape or (3,), start=1).requires_grad_()


def line_of(text):
    lines = (ROOT / "tests/projects/corners/ops.yaml").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def is_right(function, *inputs):
    modes = {"check_forward_ad": True, "check_batched_grad": True}
    return gradcheck(function, inputs, **modes) and gradgradcheck(
        function, inputs, check_fwd_over_rev=True
    )


def test_a_wrong_count_of_items_names_the_op_and_the_line(ops):
    where = "corners::miscounts: the formula at ops.yaml"
    with pytest.raises(
        RuntimeError, match=f"{where}:{line_of('grad[1:]')} gave 1 items for xs, which has 2"
    ):
        ops.miscounts([leaf(), leaf()], [numbers(3)])[0].sum().backward()
    with pytest.raises(
        RuntimeError, match=f"{where}:{line_of('zip(grad, ys)')} zips lists of 2 and 1"
    ):
        ops.miscounts([numbers(3), numbers(3)], [leaf()])[0].sum().backward()


def test_one_call_may_give_a_list_and_a_tensor(ops):
    assert is_right(lambda a, b, w: tuple(ops.weigh([a, b], w)), leaf(2), leaf(3), leaf(1))


def test_a_list_that_torch_gives_and_one_of_sizes(ops):
    assert is_right(lambda a, b: ops.join([a, b]) ** 2, leaf(2), leaf(3))


def test_an_optional_buffer_and_the_result_that_stands_for_it(ops):
    assert is_right(lambda x: ops.exp_into(x), leaf())
    assert is_right(lambda x, out: ops.exp_into(x, out * 1), leaf(), leaf())


def test_only_the_new_value_may_be_non_differentiable(ops):
    x = leaf()
    result = ops.consume(used := x * 1)
    assert_close(grad((result + used).sum(), x)[0], 2 * x.detach())


def test_a_formula_that_differs_from_the_reference_wins_in_every_mode(ops):
    x, ones = leaf(), torch.ones(3).double()
    assert_close(grad(ops.straight(x).sum(), x, create_graph=True)[0], ones)
    assert_close(func.grad(lambda x: ops.straight(x).sum())(x), ones)
    assert_close(func.jvp(ops.straight, (x,), (ones,))[1], ones)


def test_not_implemented_and_non_differentiable_win(ops):
    x, y, z = leaf(), leaf(), leaf()
    assert grad(ops.product(x, y.detach(), z).sum(), [x, z], allow_unused=True)[1] is None
    with pytest.raises(NotImplementedError, match="the derivative for y is not implemented"):
        grad(ops.product(x, y, z).sum(), y)
    with pytest.raises(NotImplementedError, match="forward-mode derivative for y"):
        func.jvp(lambda y: ops.product(x, y, z), (y,), (y,))


def test_a_second_derivative_through_a_non_differentiable_result(ops):
    assert is_right(lambda x: ops.softmax(x)[0], leaf())


def test_a_backward_op_without_a_kernel_here_leaves_it_to_the_reference(ops):
    with pytest.warns(
        UserWarning, match="_only_on_gpu has no cpu kernel, so corners::square takes"
    ):
        assert is_right(ops.square, leaf())


def test_a_backward_kernels_own_error_is_not_hidden(ops):
    for create_graph in (False, True):
        with pytest.raises(NotImplementedError, match="not yet written"):
            grad(ops.unfinished(x := leaf()).sum(), x, create_graph=create_graph)


def test_a_kernel_that_cant_be_imported_is_not_hidden(ops):
    with pytest.raises(ImportError, match="can't import its CPU kernel"):
        ops.lost(numbers(3))


def test_a_cpp_kernel_is_left_out_without_a_compiler(ops):
    assert is_right(ops.in_cpp, leaf())


def test_a_reference_under_no_grad_raises(ops):
    for p in (numbers(3), leaf() * 1):
        ops.step_(p, leaf())
        with pytest.raises(RuntimeError, match=r"step_: its reference, .* has no gradient"):
            p.sum().backward()


def test_an_input_that_the_reference_ignores_gets_zeros(ops):
    assert is_right(lambda unused: ops.second(unused, numbers(3)), leaf())
    assert is_right(lambda out: (ops.fill_(copy := out * 1, numbers(3)), copy)[1], leaf())


def test_a_reference_is_not_differentiated_for_one_tensor_in_two_roles(ops):
    with pytest.raises(RuntimeError, match="if it is passed twice"):
        ops.fill_(x := leaf() * 1, x)


def test_the_reference_under_the_older_vmap_in_forward_mode(ops):
    found = jacobian(ops.in_cpp, numbers(3), vectorize=True, strategy="forward-mode")
    assert_close(found, numbers(3).cos().diag())


def test_a_random_op_falls_back_only_for_devices(ops):
    with pytest.raises(NotImplementedError, match="noise: the derivative is not implemented"):
        ops.noise(leaf()).sum().backward()


def test_auto_raises_where_the_backward_op_has_no_derivative(ops):
    with pytest.raises(NotImplementedError, match="shallow: the forward-mode derivative is not"):
        func.jvp(ops.shallow, (leaf(),), (leaf(),))
    output = invoke(ROOT / "tests/projects/corners", "check")
    assert f"ops.yaml:{line_of('_constant(grad, x)')}:10: warning: `auto` can't transpose" in output
    assert "_constant has no derivative for g" in output


def test_the_transpose_of_one_call_runs_no_backward_kernel(ops, monkeypatch):
    monkeypatch.delattr(sys.modules["corner_kernels"], "widen")
    x, t = numbers(1, 3), numbers(1, 3, start=4)
    assert_close(func.jvp(lambda x: ops.repeat(x, 2), (x,), (t,))[1], t.expand(2, 3))


def test_auto_with_complex_numbers(ops):
    assert is_right(ops.turn, torch.complex(leaf(), leaf() * 2), leaf())


def test_derived_tangents_refuse_dual_tensors_inside_grad(ops):
    def slope(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(ops.in_cpp(forward_ad.make_dual(x, x))).tangent.sum()

    with pytest.raises(NotImplementedError, match=r"Use torch\.func\.jvp there"):
        func.grad(slope)(numbers(3))


def test_transforms_inside_a_compiled_function(ops):
    def function(x):
        return func.hessian(lambda x: (ops.in_cpp(x) * ops.softmax(x)[0]).sum())(x)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(compiled(numbers(3)), function(numbers(3)))


def test_variants_of_an_overload_with_types(ops):
    x, out = ops.Point(numbers(2)), torch.empty(0).double()
    assert type(ops.double_Point(x, out=out)) is ops.Point
    assert type(ops.double__Point(x)) is ops.Point
    assert_close((x.plain(), out), (2 * numbers(2),) * 2)
    assert torch.ops.corners.double.Point_out(out, out=out) is out
