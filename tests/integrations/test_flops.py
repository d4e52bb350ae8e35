import torch
from torch.utils.flop_counter import FlopCounterMode


def count(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return {str(op): n for op, n in counter.get_flop_counts().get("Global", {}).items()}


def test_forward_and_backward_count_as_the_built_in_op_does(parts):
    a, b = torch.ones(5, 3, requires_grad=True), torch.ones(3, 7, requires_grad=True)
    for run in (lambda mm: mm(a, b), lambda mm: mm(a, b).sum().backward()):
        built_in = count(lambda run=run: run(torch.mm))["aten.mm"]
        assert count(lambda run=run: run(parts.product)) == {"parts.product": built_in}


def test_a_backward_op_has_its_own_count(parts):
    x, w = torch.ones(2, 5, 3, requires_grad=True), torch.ones(3)
    found = count(lambda: parts.norm(x, w, w, eps=1.0).sum().backward())
    assert found == {"parts.norm": 150, "parts._norm_backward": 330}
    assert count(lambda: parts.norm(x, w)) == {"parts.norm": 120}


def test_each_overload_and_variant_counts_once(parts):
    x = torch.ones(5, 3)
    assert count(lambda: parts.product_scaled(x, 2.0)) == {"parts.product": 7}
    assert count(lambda: parts.gate_(x, x)) == {"parts.gate": 30}
    assert sum(count(lambda: parts.gate(x, x, out=torch.empty(5, 3))).values()) == 30
    assert count(lambda: parts.twice(torch.ones(2, 2))) == {"parts.product": 32}
    assert count(lambda: parts.softmax(x)) == {}


def test_meta_tensors_are_counted(parts):
    a = torch.empty(1 << 20, 1 << 20, device="meta")
    assert count(lambda: parts.product(a, a)) == {"parts.product": 1 << 61}
