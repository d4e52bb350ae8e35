"""Runs an op and its plain twin through the parts of PyTorch that every op must work with."""

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


def _gradients(function, *inputs):
    """The inputs are made anew, so that nothing else holds what the op saves."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    result = function(*(leaf * 1 for leaf in leaves))
    return result.detach(), torch.autograd.grad(result.sin().sum(), leaves)


def _summed(function):
    return lambda *inputs: function(*inputs).sin().sum()


def _every(inputs):
    return tuple(range(len(inputs)))


def _batches(inputs):
    return [torch.stack([tensor, tensor.flip(0) / 2, -tensor]) for tensor in inputs]


def _under_autocast(function, *inputs):
    with torch.autocast("cpu"):
        return _gradients(function, *inputs)


def _compiled(function, *inputs):
    torch.compiler.reset()
    compiled = torch.compile(lambda *given: function(*given), fullgraph=True, backend="aot_eager")
    return compiled(*inputs), _gradients(compiled, *inputs)


def _compiled_transform(function, *inputs):
    torch.compiler.reset()
    gradient = torch.func.grad(_summed(function), _every(inputs))
    return torch.compile(gradient, fullgraph=True, backend="aot_eager")(*inputs)


def _with_compiled_autograd(function, *inputs):
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        return _gradients(function, *inputs)


def _in_inference(function, *inputs):
    with torch.inference_mode():
        return function(*inputs).clone()


def _with_dual(function, first, *others):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(first, first.cos()), *others))[
            1
        ]


def _with_hooks(function, *inputs):
    with torch.autograd.graph.save_on_cpu():
        return _gradients(function, *inputs)


def exported(function, *inputs):
    class Model(torch.nn.Module):
        def forward(self, *given):
            return function(*given)

    return torch.export.export(Model(), inputs)


BACKWARD = {
    "eager": _gradients,
    "inference": _in_inference,
    "autocast": _under_autocast,
    "vmap": lambda f, *xs: _gradients(torch.vmap(f), *_batches(xs)),
    "grad": lambda f, *xs: torch.func.grad(_summed(f), _every(xs))(*xs),
    "vmap of grad": lambda f, *xs: torch.vmap(torch.func.grad(_summed(f)))(*_batches(xs)),
    "vmap of grad, by the last": lambda f, *xs: torch.vmap(
        lambda last: torch.func.grad(_summed(f))(*xs[:-1], last)
    )(_batches(xs)[-1]),
    "grad of vmap": lambda f, *xs: torch.func.grad(_summed(torch.vmap(f)))(*_batches(xs)),
    "jacrev": lambda f, *xs: torch.func.jacrev(f, _every(xs))(*xs),
    "vectorized": lambda f, *xs: torch.autograd.functional.jacobian(f, xs, vectorize=True),
    "compile": _compiled,
    "compiled grad": _compiled_transform,
    "compiled autograd": _with_compiled_autograd,
    "export": lambda f, *xs: _gradients(exported(f, *xs).module(), *xs),
    "checkpoint": lambda f, *xs: _gradients(
        lambda *ys: checkpoint(f, *ys, use_reentrant=False), *xs
    ),
    "hooks": _with_hooks,
}
FORWARD = {
    "dual": _with_dual,
    "jvp": lambda f, *xs: torch.func.jvp(f, xs, tuple(x.cos() for x in xs)),
    "jacfwd": lambda f, *xs: torch.func.jacfwd(f, _every(xs))(*xs),
}
