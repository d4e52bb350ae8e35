import itertools
import weakref

import pytest
import torch
from torch import func
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def rivals(zoo):
    return (
        lambda x: zoo.mul(zoo.exp(x), x.sum(0), 0.5).sum(1),
        lambda x: (x.exp() * x.sum(0) * 0.5).sum(1),
    )


TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x: f(x).sum()),
    "vjp": lambda f: lambda x: func.vjp(f, x)[1](f(x)),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.sin(),)),
    "hessian": func.hessian,
    "functionalize": func.functionalize,
    "vmap of grad": lambda f: lambda x: func.vmap(func.grad(lambda x: f(x).sum()))(x[None]),
    "grad of vmap": lambda f: func.grad(lambda x: func.vmap(f)(torch.stack([x, -x])).sum()),
}
for chain in itertools.product((func.jacrev, func.jacfwd), repeat=3):
    TRANSFORMS[" ".join(t.__name__ for t in chain)] = lambda f, c=chain: c[0](c[1](c[2](f)))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func_in_any_nesting(rivals, name):
    x = leaf(2, 2).detach()
    assert_close(*(TRANSFORMS[name](f)(x) for f in rivals))


def test_a_loss_that_holds_a_gradient(rivals):
    x = leaf(2, 3)
    firsts = [grad(f(x).sum(), x, create_graph=True)[0] for f in rivals]
    assert_close(*(grad(first.square().sum(), x) for first in firsts))


def test_the_formula_language(zoo):
    x = torch.rand(2, 3, dtype=torch.float64).sub(0.5).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: zoo.arithmetic(x, 3, 1.5), x, check_forward_ad=True)


@pytest.mark.parametrize("used", [0, 1])
def test_gradients_land_right_for_any_mix_of_inputs(zoo, used):
    def plain(x, w, b):
        return x * (1 if w is None else w) + (0 if b is None else b), x.sum(1)

    for states in itertools.product(("needs", "fixed"), *[("needs", "fixed", None)] * 2):
        inputs = [
            state and leaf(*shape).requires_grad_(state == "needs")
            for state, shape in zip(states, [(2, 3), (3,), (3,)], strict=True)
        ]
        leaves = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
        if leaves:
            losses = [
                f(*inputs)[used].square().sum() + 0 * leaves[0].sum() for f in (zoo.two, plain)
            ]
            assert_close(*(grad(loss, leaves, materialize_grads=True) for loss in losses))


def test_a_gradient_of_stride_0_is_laid_out(zoo):
    x, y = leaf(2, 3), leaf(3)
    zoo.mul(x, y).sum().backward()  # the kernel refuses anything else
    assert_close((x.grad, y.grad), (y.expand(2, 3), x.sum(0)))


def test_a_missing_formula_raises_and_names_its_op(zoo):
    x, y = leaf(2, 2), leaf(2, 2)
    (first,) = grad(zoo.once(x).sum(), x, create_graph=True)
    attempts = {
        "zoo::_once_backward": lambda: first.sum().backward(),
        "zoo::gemm: the derivative": lambda: zoo.gemm(x, y).sum().backward(),
        "zoo::gemm: the forward-mode": lambda: func.jacfwd(zoo.gemm)(x, y),
        "zoo::once: the forward-mode": lambda: func.jvp(zoo.once, (x,), (x,)),
        "zoo::partly: the derivative for y": lambda: zoo.partly(x, y).sum().backward(),
        "zoo::partly: the forward-mode derivative for y": lambda: func.jacfwd(zoo.partly, 1)(x, y),
    }
    for message, attempt in attempts.items():
        with pytest.raises(NotImplementedError, match=message):
            attempt()
    assert_close(grad(zoo.partly(x, y).sum(), x)[0], torch.ones_like(x))


def test_no_term_is_dropped_through_a_non_differentiable_result(zoo):
    q, k, v = leaf(1, 2, 3), leaf(1, 2, 3), leaf(1, 2, 3)
    assert not zoo.attention(q, k, v)[1].requires_grad

    def loss(q):
        return zoo.attention(q, k, v)[0].square().sum()

    assert_close(func.jacrev(loss)(q), grad(loss(q), q)[0])
    with pytest.raises(NotImplementedError, match=r"zoo::attention: .* through lse"):
        grad(loss(q), q, create_graph=True)[0].sum().backward()
    with pytest.raises(NotImplementedError, match=r"zoo::attention: .* through lse"):
        func.jacrev(func.jacrev(loss))(q)


def test_only_what_the_needed_gradients_use_is_saved(zoo):
    x, fixed, saved = leaf(3), torch.ones(3, dtype=torch.float64), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        zoo.total(x)
        assert saved == []
        zoo.mul(x, fixed)
    assert [tensor.data_ptr() for tensor in saved] == [fixed.data_ptr()]


def test_saved_tensors_are_freed_after_backward(zoo):
    fixed = torch.ones(3, dtype=torch.float64)
    storage = weakref.ref(fixed.untyped_storage())
    loss = zoo.mul(leaf(3), fixed).sum()
    del fixed
    assert storage() is not None
    loss.backward()
    assert storage() is None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_saved_result_makes_no_cycle(zoo):
    result = zoo.exp(leaf(3))
    storage = weakref.ref(result.untyped_storage())
    del result
    assert storage() is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(rivals, reentrant):
    x = leaf(2, 3)
    checkpoint(rivals[0], x, use_reentrant=reentrant).sum().backward()
    assert_close(x.grad, grad(rivals[1](x).sum(), x)[0])


@pytest.mark.filterwarnings("ignore")
def test_anomaly_mode_names_the_op(zoo):
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"zoo::mul.*nan"):
        zoo.mul(leaf(1), leaf(1) * torch.nan).backward()


def test_inference_mode(zoo):
    with torch.inference_mode():
        result = zoo.add_(zoo.mul(leaf(2), leaf(2)), leaf(2))
    assert result.is_inference()
    assert not result.requires_grad


def test_compiled_autograd(rivals):
    for shape in ((2, 3), (4, 2)):
        x = leaf(*shape)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            rivals[0](x).sum().backward()
        assert_close(x.grad, grad(rivals[1](x).sum(), x)[0])


def test_a_formula_sees_the_arguments_as_they_were_at_the_call(zoo):
    x, k, a = leaf(), [1, 2], torch.tensor(2.0)
    results = [zoo.scaled(x, k), zoo.scaled(x, [1, 2], a), zoo.scaled(x), zoo.ops.scaled(x)]
    k[0] = 7
    a.fill_(7)
    assert [grad(result, x)[0] for result in results] == [21, 42, 33, 33]


@pytest.mark.parametrize("first", [2**24, 2**62])
def test_integers_in_a_formula_do_not_overflow(zoo, first):
    x = leaf()
    assert grad(zoo.scaled(x, [first, first // 8]), x)[0] == first + 10 * (first // 8)


def test_a_call_in_a_formula_means_what_it_does_in_python(zoo):
    x, *others = (leaf(3, 3) for _ in range(8))
    g = torch.randn_like(x)
    expected = [
        g * torch.nn.functional.elu(x), g * x.norm(dim=-1), g * x.sum(0), g * others[3], g @ x,
        g @ x, g * (x > 0),
    ]  # fmt: skip
    assert_close(grad(zoo.calls(x, *others), others, g), expected)


def test_a_list_without_a_formula_raises_only_if_it_needs_one(zoo):
    x = leaf(2)
    assert grad(zoo.stacked(x, [x.detach()]).sum(), x)[0].tolist() == [1, 1]
    for result in (zoo.stacked(x, [x]), zoo.last([None, x])):
        with pytest.raises(NotImplementedError, match=r"zoo::\w+: the derivative"):
            result.sum().backward()
