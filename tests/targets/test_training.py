"""`saved`, `needs_grad` in the forward pass, whole ops outside autograd, and `SymInt` results."""

import importlib
import inspect

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from support.commands import outcomes
from support.transforms import BACKWARD, FORWARD, exported


def plain(op):
    name = "product" if op in ("gate", "scale") else op
    return getattr(importlib.import_module("tuned_kernels"), f"plain_{name}")


def inputs_of(op):
    return [torch.randn(3, 4) for _ in range(1 if op == "energy" else 2)]


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("op", "how"),
    [
        *((op, how) for op in ("scaled_exp", "energy", "gate", "scale") for how in BACKWARD),
        *((op, how) for op in ("scaled_exp", "energy") for how in FORWARD),
    ],
)
def test_under_transforms(tuned, op, how):
    observe, inputs = (BACKWARD | FORWARD)[how], inputs_of(op)
    assert_close(observe(getattr(tuned, op), *inputs), observe(plain(op), *inputs))


@pytest.mark.parametrize("op", ["scaled_exp", "energy", "gate"])
def test_the_checks_pass(tuned, op):
    checks = [
        "runs",
        "opcheck",
        "fake",
        "empty",
        "written",
        "grad",
        "vmap",
        "sharding",
        "reference",
    ]
    checks += ["tangent", "onnx"] if op != "gate" and tuned.target == "python" else []
    assert outcomes(tuned.spec, op, checks=checks) == dict.fromkeys(checks, "ok")


def test_only_the_op_returns_what_is_saved(tuned):
    x, w = leaf(2, 3), leaf(2, 3)
    e, y = tuned.ops.scaled_exp(x, w)
    assert_close((e, y), (x.exp(), tuned.scaled_exp(x, w)))
    assert y.requires_grad and not e.requires_grad
    assert inspect.signature(tuned.scaled_exp).return_annotation is torch.Tensor


@pytest.mark.torchscript
def test_scripted(tuned):
    x = leaf(2, 3)
    assert_close(torch.jit.script(tuned.scaled_exp)(x, x), x.exp() * x)
    for energy in (torch.jit.script(tuned.energy), torch.jit.trace(tuned.energy, x.detach())):
        assert_close(torch.autograd.grad(energy(x).sum(), x)[0], 2 * x)


@pytest.mark.parametrize("op", ["scaled_exp", "energy"])
def test_a_higher_derivative_through_a_saved_result_raises(tuned, op):
    x, *others = inputs_of(op)
    function, message = getattr(tuned, op), "a higher derivative would pass through"
    x.requires_grad_()
    (gradient,) = torch.autograd.grad(function(x * 1, *others).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match=message):
        torch.autograd.grad(gradient.sum(), x)
    for outer in (torch.func.jacrev, torch.func.jacfwd):
        with pytest.raises(NotImplementedError, match=message):
            outer(torch.func.grad(lambda x: function(x, *others).sum()))(x.detach())


def test_an_input_that_no_formula_reads_is_not_kept(tuned):
    x = leaf(2, 3)
    hidden = x * 1
    loss = tuned.energy(hidden)
    hidden.zero_()
    assert_close(torch.autograd.grad(loss.sum(), x)[0], 2 * x)


def test_needs_grad_is_true_only_where_a_derivative_is_recorded(tuned):
    x, constant = leaf(2), torch.ones(2)
    assert [tuned.told(*pair) for pair in [(constant, constant), (x, constant), (constant, x)]] == [
        0,
        1,
        2,
    ]
    assert tuned.told(x, x, base=10) == tuned.ops.told(x, x, base=10) == 13
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert tuned.told(x, x) == 0
    with torch.no_grad(), forward_ad.dual_level():
        assert tuned.told(x, forward_ad.make_dual(constant, constant)) == 2
    assert torch.vmap(tuned.told)(leaf(1, 2), constant[None]).tolist() == [1]
    assert torch.func.grad(lambda w: w.sum() * tuned.told(x.detach(), w))(constant).tolist() == [
        2,
        2,
    ]
    assert torch.func.grad(lambda w: w.sum() * tuned.told(x, w))(constant).tolist() == [3, 3]


def test_needs_grad_follows_the_caller_of_a_compiled_graph(tuned):
    torch.compiler.reset()
    told = torch.compile(lambda x, w: tuned.told(x * 1, w), fullgraph=True, backend="aot_eager")
    x, constant = leaf(2), torch.ones(2)
    assert [told(constant, constant * 1), told(x, constant), told(constant, x)] == [0, 1, 2]
    with torch.no_grad():
        assert told(x, constant) == 0


def test_reentrant_checkpointing(tuned):
    x = leaf(2, 3)
    checkpoint(tuned.energy, x, use_reentrant=True).sum().backward()
    assert_close(x.grad, 2 * x)


def test_a_decomposed_export_fixes_needs_grad(tuned):
    x = leaf(2, 3)
    program = exported(tuned.energy, x.detach()).run_decompositions().module()
    assert_close(loss := program(x), plain("energy")(x))
    message = r"tuned::energy: there is no derivative for x, since .* needs_grad\(x\) false"
    with pytest.raises(RuntimeError, match=message):
        loss.sum().backward()
    with pytest.raises(RuntimeError, match=message):
        torch.func.jvp(program, (x.detach(),), (x.detach(),))


def test_the_inner_op_stays_out_of_sight(tuned):
    with pytest.raises(RuntimeError, match=r"^\w+_tuned::energy: x must be T\[N, D\]"):
        tuned.energy(torch.ones(2))
    assert "needs_grad" not in str(tuned.ops.energy.default._schema)
    with FlopCounterMode(display=False) as counter:
        tuned.energy(torch.ones(2, 5))
    assert counter.get_total_flops() == 30


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_an_op_outside_autograd_writes_to_a_leaf(tuned, backend):
    torch.compiler.reset()
    step = torch.compile(tuned.step_, fullgraph=True, backend=backend) if backend else tuned.step_
    weight, by = torch.nn.Parameter(torch.ones(3)), torch.full([3], 0.25, requires_grad=True)
    earlier = weight.square().sum()
    with torch.autocast("cpu"):
        assert step(weight, by) is weight
    assert weight.tolist() == [0.75] * 3 and weight.is_leaf and weight.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_an_op_outside_autograd_keeps_the_history_of_what_it_writes(tuned):
    def function(x, by):
        return tuned.step_(2 * x, by).sum()

    x, by = leaf(3), leaf(3)
    function(x, by).backward()
    assert x.grad.tolist() == [2, 2, 2] and by.grad is None
    assert [one.tolist() for one in torch.func.grad(function, (0, 1))(x, by)] == [[2] * 3, [0] * 3]
    assert_close(torch.vmap(tuned.step_)(torch.ones(2, 3), torch.eye(2, 3)), 1 - torch.eye(2, 3))


def test_a_count_compiles_and_exports(tuned):
    def function(x):
        first, count = tuned.positives(x)
        return first.narrow(0, 0, count) * 2 + x.new_zeros(tuned.count_positives(x)).sum()

    torch.compiler.reset()
    x = torch.tensor([1.0, -2, 3, 4])
    for traced in (torch.compile(function, fullgraph=True), exported(function, x).module()):
        assert (traced(x).tolist(), traced(-x).tolist()) == ([2, 6, 8], [4])
    checks = ["runs", "opcheck", "fake", "compile"]
    for op in ("positives", "count_positives"):
        assert outcomes(tuned.spec, op, checks=checks) == dict.fromkeys(checks, "ok")


@pytest.mark.parametrize("extra", [1, -3])
def test_a_count_outside_its_rule_raises(tuned, extra):
    message = rf"positives: the kernel returned {2 + extra} for count, whose rule is dynamic\(N\)"
    with pytest.raises(RuntimeError, match=message):
        tuned.positives(torch.ones(2), extra)
