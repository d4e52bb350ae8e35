"""`opgen.watch` under each target. test_whole_against_torch.py has it with writes and lists."""

import importlib

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._mode_utils import no_dispatch

import opgen


@pytest.fixture
def kernels(tuned):
    return importlib.import_module("tuned_kernels")


CALLS = {
    "scaled_exp": (lambda ops, x, w: ops.scaled_exp(x * 1, w), "plain_scaled_exp"),
    "energy": (lambda ops, x, w: ops.energy(x * w, 2.0), "plain_energy"),
    "gate": (lambda ops, x, w: ops.gate(x * 1, w * 1), "plain_product"),
    "product": (lambda ops, x, w: ops.product(x, w), "plain_product"),
}


@pytest.mark.parametrize("state", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CALLS)
def test_saved_results_reuse_and_lists_of_kernels(tuned, kernels, monkeypatch, name, state):
    call, reference = CALLS[name]
    x, w = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    with opgen.watch(tuned) as report, state(), torch.autocast("cpu"):
        if (result := call(tuned, x, w)).requires_grad:
            result.square().sum().backward()
        op, right = report.ops[name], getattr(kernels, reference)
        assert op.checked == op.calls > 0 and op.gradients == result.requires_grad, report
        monkeypatch.setattr(kernels, reference, lambda *args: right(*args) + 1)
        with pytest.raises(opgen.Mismatch, match=f"::{name} at "):
            call(tuned, x, w)


def test_out(whole, plain, monkeypatch):
    x, out = torch.ones(4), torch.empty(4)
    with opgen.watch(whole) as report:
        whole.wave(x, x, out=out)
        assert report.ops["wave"].checked == 1
        monkeypatch.setattr(plain, "wave", lambda x, w, shift: x)
        with pytest.raises(opgen.Mismatch, match="result differs"):
            whole.wave(x, x, out=out)


@pytest.mark.filterwarnings("ignore:.*has no cpu kernel")
def test_the_op_has_its_own_kernels_again(whole):
    x = torch.ones(4)
    table = torch._C._dispatch_dump_table(f"{whole.__name__}::cube")
    with opgen.watch(whole) as report:
        whole.cube(x, x), whole.norm(x, x)
    assert report.ops["norm"].unchecked == {"it runs its reference": 1}
    assert torch._C._dispatch_dump_table(f"{whole.__name__}::cube") == table
    # This takes torch's other way to a Python kernel.
    with FakeTensorMode(), no_dispatch():
        assert whole.cube(x, x).tolist() == [1, 1, 1, 1]
