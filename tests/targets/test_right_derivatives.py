"""Derivatives that are easily lost, or made of the wrong numbers."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from opgen.verify.bench.memory import peak_bytes


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def test_an_inline_kernel_that_writes_an_input_of_the_graph(edges):
    def gradient(write):
        m = (x := torch.ones(2, requires_grad=True)) * 2 - 1
        write(m)
        return m, grad(m.sum(), x)

    assert_close(gradient(compiled(edges.sin_)), gradient(torch.sin_))
    with torch.no_grad():
        compiled(edges.sin_)(leaf := torch.ones(2, requires_grad=True))
    assert_close(leaf, torch.ones(2).sin())


@pytest.mark.parametrize("op", ["root", "root_masked", "root_flipped", "root_summed"])
def test_auto_drops_what_the_formula_drops(edges, op):
    x, function = torch.tensor([-1.0, 0.0, 4.0]), getattr(edges, op)
    jacobian = func.jacrev(function)(x)
    assert jacobian.sum() == 0.25
    assert_close(func.jacfwd(function)(x), jacobian)
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(result).tangent, jacobian.sum(-1))


def test_also_from_the_items_of_a_list(edges):
    x = torch.tensor([-1.0, 0.0, 4.0])
    assert func.jvp(edges.roots, ([x],), ([torch.ones(3)],))[1][0].tolist() == [0, 0, 0.25]


def test_and_from_a_norm(edges):
    x = torch.tensor([[0.0, 0.0], [3.0, 4.0]])
    assert_close(func.jacfwd(edges.norm)(x), func.jacrev(lambda x: x.norm(dim=-1))(x))


def test_auto_has_the_range_of_the_result(edges):
    one = torch.ones(1, dtype=torch.float16)
    assert func.jvp(lambda x: edges.widened(x, 1e5), (one,), (one,))[1] == 1e5


def test_auto_keeps_a_nan_that_is_real(edges):
    nan = torch.tensor([torch.nan])
    assert func.jvp(edges.root, (torch.ones(1),), (nan,))[1].isnan()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_auto_of_a_product_that_broadcasts(edges, dtype):
    point, tangents = ((torch.randn(2, 1, dtype=dtype), torch.randn(3, dtype=dtype)) for _ in "pt")
    assert_close(func.jvp(edges.times, point, tangents), func.jvp(torch.mul, point, tangents))


ROUTES = {
    "backward": lambda f, x: grad(f(x.requires_grad_()).sum(), x)[0],
    "func": lambda f, x: func.grad(lambda x: f(x).sum())(x),
    "vmap": lambda f, x: func.vmap(func.grad(f))(x),
    "compiled": lambda f, x: grad(compiled(f)(x.requires_grad_()).sum(), x)[0],
    "checkpointed": lambda f, x: grad(
        checkpoint(f, x.requires_grad_(), use_reentrant=False).sum(), x
    )[0],
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("how", ["functional", "func", "grad"])
def test_a_kernel_may_use_autograd(edges, how, route):
    x = torch.tensor([1.0, 2.0])
    assert edges.ops._cube_backward(torch.ones(2), x, how).tolist() == [3, 12]
    assert ROUTES[route](lambda x: edges.cube(x, how), x).tolist() == [3, 12]
    with FlopCounterMode(display=False):
        assert edges.ops._cube_backward(torch.ones(2), x.detach(), how).tolist() == [3, 12]


@pytest.mark.parametrize("how", ["functional", "func", "grad"])
def test_also_one_that_is_inlined(edges, how):
    backward = compiled(edges.ops._cube_backward.inline)
    assert backward(torch.ones(2), torch.tensor([1.0, 2.0]), how).tolist() == [3, 12]


def twice_backward(f, x):
    (first,) = grad(f(x.requires_grad_()), x, create_graph=True)
    return grad(first, x)[0]


SECOND_ORDERS = {
    "backward": twice_backward,
    "hessian": lambda f, x: func.hessian(f)(x),
    "forward": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "backward of forward": lambda f, x: func.jacrev(func.jacfwd(f))(x),
}


@pytest.mark.parametrize("order", SECOND_ORDERS)
def test_no_term_is_dropped_at_an_op_that_a_formula_calls(edges, order):
    def second(exp):
        return SECOND_ORDERS[order](lambda x: exp(x) + x * x, torch.zeros(()))

    with pytest.raises(NotImplementedError, match=r"edges::exp: .* y of .*_scaled, which is non_d"):
        second(edges.exp)
    with pytest.raises(NotImplementedError, match=r"edges::exp.again: .* d of .*_with_slope"):
        second(edges.exp_again)
    assert second(edges.exp_whole) == 3
    assert second(edges.exp_detached) == 2  # as its formula says


@pytest.mark.parametrize("op", ["exp", "exp_again"])
def test_their_first_derivatives_are_whole(edges, op):
    x = torch.tensor([0.0, 1.0])
    for route in ROUTES.values():
        assert_close(route(getattr(edges, op), x.clone()), x.exp())
    assert_close(func.jacfwd(getattr(edges, op))(x), x.exp().diag())


def test_a_non_differentiable_result_is_not_copied(edges):
    x, incoming = torch.ones(10_000, requires_grad=True), torch.ones(10_000)
    y, _ = edges.ops._with_slope(x)
    peak = peak_bytes(lambda: grad(y, x, incoming, retain_graph=True), "cpu")
    assert round(peak / x.nbytes, 1) == 1


@pytest.mark.parametrize("route", ["backward", "func", "compiled"])
def test_a_random_reference_gives_no_derivative(edges, route):
    with pytest.raises(RuntimeError, match=r"(?s)edges::dropout: .*nondeterministic_seeded"):
        ROUTES[route](lambda x: edges.dropout(x, 0.5), torch.ones(8))


@pytest.mark.parametrize("how", ["numpy", "python"])
def test_whichever_library_draws(edges, how):
    with pytest.raises(RuntimeError, match="nondeterministic_seeded"):
        edges.scaled(torch.ones(2, requires_grad=True), how).sum().backward()


def test_nor_a_tangent(edges):
    with pytest.raises(RuntimeError, match="nondeterministic_seeded"):
        func.jvp(lambda x: edges.dropout(x, 0.5), (torch.ones(8),), (torch.ones(8),))
    with pytest.raises(RuntimeError, match="nondeterministic_seeded"):
        func.grad(lambda x: edges.attend(x, 0.5).sum())(torch.ones(1, 1, 2, 4))


def test_a_reference_that_draws_nothing_or_has_its_own_seed_does(edges):
    x = torch.ones(8, requires_grad=True)
    scaled = [edges.scaled(x, how) for how in ("seeded", "module")]
    for result in (edges.dropout(x, 0.0), edges.dropout(x, 1.0, seed=3), *scaled):
        assert_close(grad(result.sum(), x)[0], result.detach())
    q = torch.randn(1, 1, 2, 4)
    attention = torch.nn.functional.scaled_dot_product_attention
    expected = func.grad(lambda x: attention(x, x, x).sum())(q)
    assert_close(func.grad(lambda x: edges.attend(x, 0.0).sum())(q), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda ops, view: ops.square_(view),
        lambda ops, view: ops.exp_(view),
        lambda ops, view: ops.scale_(view, view.detach() * 3),
        lambda ops, view: ops.add_and_scale(view.detach() * 3, view, view.detach() * 2),
        lambda ops, view: ops.step([view], [view.detach() * 2], view.detach()[0] * 3),
    ],
    ids=["beside a result", "new value", "alone", "two written", "in a list"],
)
def test_a_hook_on_a_view_ends_at_a_write(whole, plain, write):
    def gradient(ops, factor):
        base = (x := torch.ones(3, dtype=torch.float64, requires_grad=True)) * 1
        view = base[:2]
        view.register_hook(lambda gradient: factor * gradient)
        write(ops, view)
        return grad(base.sum(), x)

    assert_close(gradient(whole, 100), gradient(plain, 1))
