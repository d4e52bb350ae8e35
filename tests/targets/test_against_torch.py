"""The differential test: one set of calls, held to plain torch under every target."""

from types import SimpleNamespace

import pytest
import torch
from torch import func
from torch.autograd import grad

from support.differential import (
    backward,
    compare,
    error_of,
    forward,
    numbers,
    transforms,
    values,
    vectorized,
)


def two(x, w=None, b=None):
    first = x * (1 if w is None else w) + (0 if b is None else b)
    return first.contiguous(), x.sum(1)


def fused_add_rms_norm(x, residual, weight):
    x.copy_(torch.rms_norm(residual.add_(x), weight.shape, weight, 1e-6))


# Each op of the zoo in plain torch, with the layout that its rules promise.
PLAIN = SimpleNamespace(
    mul=lambda x, y, a=1.0: (x * y * a).contiguous(),
    exp=torch.exp,
    cube=lambda x: x**3,
    arithmetic=lambda x, n, s: (x**n + s / (3 - x) + x.relu()).mean(1),
    two=two,
    first_row=lambda x: x[0],
    sevens=lambda size: torch.full(size, 7.0),
    rows=lambda x: x.new_zeros(len(x)),
    cumsum=torch.cumsum,
    last=lambda xs: xs[-1].clone(),
    add_=torch.Tensor.add_,
    add_out=torch.add,
    fused_add_rms_norm=fused_add_rms_norm,
)


DIFFERENTIABLE = {
    "plain": (lambda ops, x, y: ops.mul(x, y, 0.5), [(2, 3), (2, 3)]),
    "broadcast": (lambda ops, x, y: ops.mul(x, y), [(2, 1), (3,)]),
    "no dims": (lambda ops, x, y: ops.mul(x, y, 3), [(), ()]),
    "one tensor twice": (lambda ops, x: ops.mul(x, x), [(3,)]),
    "transposed": (lambda ops, x, y: (ops.mul(x.T, y), ops.exp(x.T)), [(3, 2), (3,)]),
    "gaps": (lambda ops, x: ops.mul(x[:, ::2], x[:, 1::2]), [(2, 4)]),
    "two results": (lambda ops, x, w, b: ops.two(x, w, b), [(2, 3), (3,), (3,)]),
    "absent inputs": (lambda ops, x, b: ops.two(x, None, b), [(2, 3), (3,)]),
    "unused result": (lambda ops, x, w: ops.two(x, w)[0], [(2, 3), (3,)]),
    "arithmetic": (lambda ops, x: ops.arithmetic(x, 3, 1.5), [(2, 3)]),
    "composite": (lambda ops, x: ops.exp(ops.first_row(x)), [(2, 3)]),
    "chain": (lambda ops, x, y: ops.mul(ops.exp(ops.mul(x, y)), x), [(3,), (3,)]),
}


@pytest.mark.parametrize("observe", [values, backward, forward, transforms, vectorized])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_differentiable(zoo, name, observe):
    compare(observe, zoo, PLAIN, *DIFFERENTIABLE[name])


@pytest.mark.parametrize("observe", [values, backward, vectorized])
def test_a_backward_op_with_an_optional_result(zoo, observe):
    compare(observe, zoo, PLAIN, lambda ops, x: ops.cube(x), [(2, 3)])


def in_inference_mode(function):
    with torch.inference_mode():
        return function()


def mutate_conjugate(ops, x):
    z = torch.complex(x, x + 1)
    ops.add_out(z * 2, z * 3, out=z.conj())
    return z


def refused_then_used(ops, x):
    y = x.requires_grad_() * 2
    with pytest.raises(RuntimeError):
        ops.add_(y, numbers(5))
    return grad(y.sum(), x)


def inference_inside_grad(ops, x):
    return func.grad(lambda x: (x * in_inference_mode(lambda: ops.mul(x, x)).clone()).sum())(x)


OTHERS = {
    "empty": (lambda ops, x, y: ops.mul(x, y), [(0, 3), (3,)]),
    "in place": (lambda ops, x, y: ops.add_(x, y), [(2, 3), (3,)]),
    "in place on a view": (lambda ops, x, y: (ops.add_(x.T[1:], y), x), [(2, 3), (2,)]),
    "in place on itself": (lambda ops, x: ops.add_(x, x), [(3,)]),
    "in place on halves": (lambda ops, x: ops.add_(x[:2], x[2:]), [(4,)]),
    "no inputs": (lambda ops: ops.sevens([2]), []),
    "zeros": (lambda ops, x: ops.rows(x), [(2, 3)]),
    "out": (lambda ops, x, out: ops.add_out(x, x, out=out), [(3,), (3,)]),
    "two in place": (
        lambda ops, x, y, w: (ops.fused_add_rms_norm(x.T, y, w), x, y)[1:],
        [(3, 2), (2, 3), (3,)],
    ),
    "negative bit": (lambda ops, x, y: ops.mul(x._neg_view(), y), [(3,), (3,)]),
    "mutated negative bit": (lambda ops, x, y: (ops.add_(x._neg_view(), y), x)[1], [(3,), (3,)]),
    "mutated conjugate": (mutate_conjugate, [(3,)]),
    "negative bit in a list": (lambda ops, x: ops.last([None, x._neg_view()]), [(3,)]),
    "dim under vmap": (lambda ops, x: func.vmap(lambda t: ops.cumsum(t, 0))(x), [(2, 3)]),
    "inference inside grad": (inference_inside_grad, [(3,)]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_values_layouts_and_versions(zoo, name):
    compare(values, zoo, PLAIN, *OTHERS[name])


def test_a_refused_call_leaves_the_history_alone(zoo):
    compare(lambda f, inputs: f(*inputs), zoo, PLAIN, refused_then_used, [(3,)])


def leaf():
    return numbers(4).requires_grad_()


def overwrite_saved(ops):
    saved = numbers(4)
    product = ops.mul(leaf(), saved)
    ops.add_(saved, numbers(4))
    product.sum().backward()


def backward_twice(ops):
    total = ops.mul(leaf(), leaf()).sum()
    total.backward()
    total.backward()


# With the words that torch's own error has too.
TORCHS_ERRORS = {
    "a leaf Variable that requires grad is being used in an in-place operation": (
        lambda ops: ops.add_(leaf(), numbers(4))
    ),
    "a view of a leaf Variable": lambda ops: ops.add_(leaf()[:2], numbers(2)),
    "is a view and is being modified inplace": (
        lambda ops: ops.add_((leaf() * 2).unbind()[0], numbers())
    ),
    "some elements of the input tensor and the written-to tensor refer to a single memory": (
        lambda ops: ops.add_((t := numbers(4))[1:], t[:-1])
    ),
    "more than one element of the written-to tensor refers to a single memory location": (
        lambda ops: ops.add_(numbers(1).expand(4), numbers(4))
    ),
    "Inplace update to inference tensor outside InferenceMode": (
        lambda ops: ops.add_(in_inference_mode(lambda: numbers(4)), numbers(4))
    ),
    "Inference tensors cannot be saved for backward": (
        lambda ops: ops.mul(leaf(), in_inference_mode(lambda: numbers(4)))
    ),
    "has been modified by an inplace operation": overwrite_saved,
    "Trying to backward through the graph a second time": backward_twice,
}


@pytest.mark.parametrize("words", TORCHS_ERRORS)
def test_errors_that_torch_has_too(zoo, words):
    (kind, message), expected = (error_of(TORCHS_ERRORS[words], ops) for ops in (zoo, PLAIN))
    assert kind is expected[0]
    assert words in message and words in expected[1]


OWN_ERRORS = [
    (
        lambda ops: ops.mul(numbers(2), numbers(3)),
        RuntimeError,
        "zoo::mul: y must be T[...], but got float64[3]: its batch dims don't broadcast with [2]",
    ),
    (
        lambda ops: ops.lambda_(numbers(2), lambda_=-0.5),
        RuntimeError,
        "zoo::lambda_: requires lambda > 0, but lambda_ = -0.5",
    ),
    (
        lambda ops: ops.scaled(numbers(2), [1, 2, 3]),
        RuntimeError,
        "zoo::scaled: k must have 2 items, but got [1, 2, 3]",
    ),
    (
        lambda ops: ops.mul(numbers(2), None),
        RuntimeError,
        "zoo::mul: y must be a tensor, but got None",
    ),
    (
        lambda ops: ops.mul(numbers(2), numbers(2), torch.nn.Parameter(numbers())),
        TypeError,
        "zoo::mul: a must be a number, not a tensor that requires grad",
    ),
    (
        lambda ops: ops.racy(leaf()[:2]).sum().backward(),
        NotImplementedError,
        "zoo::racy: the derivative is not implemented",
    ),
    (
        lambda ops: func.jvp(ops.scaled, (numbers(2),), (numbers(2),)),
        NotImplementedError,
        "zoo::scaled: the forward-mode derivative is not implemented",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), OWN_ERRORS, ids=range(len(OWN_ERRORS)))
def test_errors_of_its_own(zoo, call, kind, message):
    assert error_of(call, zoo) == (kind, message)


def test_running_out_of_memory(zoo):
    for call in (lambda ops: ops.huge(numbers(1)), lambda ops: ops.sevens([1 << 58])):
        assert error_of(call, zoo)[0] is torch.OutOfMemoryError
