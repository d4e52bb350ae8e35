"""Ways to observe a function, so that an op can be held to the same code in plain torch."""

import re
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad
from torch.autograd.functional import jacobian
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def numbers(*shape, start=0):
    steps = torch.arange(start, start + torch.Size(shape).numel(), dtype=torch.float64)
    return steps.mul(1.7).sin().view(shape)


def flat(values):
    return torch.utils._pytree.tree_leaves(values)


def loss(results):
    return sum((r * numbers(*r.shape, start=50)).square().sum() for r in flat(results))


def layout(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def values(f, inputs):
    results = flat(f(*inputs))
    layouts = [layout(result) for result in results if result.numel()]
    return results, layouts, [tensor._version for tensor in (*inputs, *results)]


def backward(f, inputs):
    """To second order, for all inputs and for each alone."""
    found = []
    for wanted in (range(len(inputs)), *([index] for index in range(len(inputs)))):
        given = [x.detach().requires_grad_(index in wanted) for index, x in enumerate(inputs)]
        leaves = [given[index] for index in wanted]
        first = grad(loss(f(*given)), leaves, create_graph=True)
        found += [first, grad(loss(first), leaves, materialize_grads=True)]
    return found


def forward(f, inputs):
    found = []
    for index, x in enumerate(inputs):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.clone(), x.cos())
            found.append(
                forward_ad.unpack_dual(loss(f(*inputs[:index], dual, *inputs[index + 1 :])))
            )
    return found


def transforms(f, inputs):
    def scalar(*xs):
        return loss(f(*xs))

    batches = [torch.stack([x, x / 2]) for x in inputs]
    return func.hessian(scalar)(*inputs), func.vmap(func.grad(scalar))(*batches)


def vectorized(f, inputs):
    leaves = tuple(x.detach().requires_grad_() for x in inputs)
    first = jacobian(lambda *xs: tuple(flat(f(*xs))), leaves, create_graph=True, vectorize=True)
    return first, grad(loss(first) + loss(leaves), leaves)


def compare(observe, ours, plain, call, shapes):
    def run(ops):
        inputs = [numbers(*shape, start=7 * index + 1) for index, shape in enumerate(shapes)]
        return observe(lambda *xs: call(ops, *xs), inputs)

    assert_close(run(ours), run(plain))


def error_of(call, ops):
    with pytest.raises(Exception) as caught:
        call(ops)
    return caught.type, re.sub(r"\b(?:native|slow|stable|python)_(\w+::)", r"\1", str(caught.value))


def gradients(f, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = f(*leaves)
    return results, grad(loss(results), leaves, materialize_grads=True)


def nested(f, inputs):
    """The orders of the two modes that `hessian` doesn't have, and a third derivative."""
    tangents = tuple(x.cos() for x in inputs)

    def slope(of):
        return lambda *xs: func.jvp(of, xs, tangents)[1]

    def steepness(of):
        return lambda *xs: loss(func.grad(of, tuple(range(len(xs))))(*xs))

    def scalar(*xs):
        return loss(f(*xs))

    orders = (slope(slope(scalar)), steepness(slope(scalar)), slope(steepness(steepness(scalar))))
    return [order(*inputs) for order in orders]


def batched(f, inputs):
    """With vmap below autograd."""
    return gradients(func.vmap(f), [torch.stack([x, x / 2]) for x in inputs])


def checkpointed(f, inputs):
    found = gradients(partial(checkpoint, f, use_reentrant=False), inputs)
    with torch.autograd.graph.save_on_cpu():
        return found, backward(f, inputs)[:2], forward(f, inputs)


def compiled(f, inputs, backend="aot_eager"):
    torch.compiler.reset()
    return gradients(torch.compile(f, fullgraph=True, backend=backend), inputs)


def exported(f, inputs):
    class Model(torch.nn.Module):
        def forward(self, *xs):
            return f(*xs)

    program = torch.export.export(Model(), tuple(inputs))
    return gradients(program.module(), inputs), program.run_decompositions({}).module()(*inputs)


def under_autocast(f, inputs):
    with torch.autocast("cpu"):
        return gradients(f, [x.float() for x in inputs]), forward(f, [x.float() for x in inputs])
