"""Where the reference runs, and where it must not."""

import sys
import warnings

import pytest
import torch
from torch import func
from torch.autograd import grad
from torch.testing import assert_close

from support.commands import invoke
from support.differential import numbers


@pytest.fixture
def calls(plain, monkeypatch):
    """The names of the references that have run."""
    seen = []
    for name in ("wave", "cube", "norm"):
        function = getattr(plain, name)
        monkeypatch.setattr(
            plain, name, lambda *a, f=function, **k: seen.append(f.__name__) or f(*a, **k)
        )
    return seen


def test_it_warns_once_on_a_device_without_a_kernel(whole):
    sys.modules[f"{whole.__name__}._generated._runtime.autograd.fallback"]._warn.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in (2, 3, 3):
            whole.mix_(torch.ones(size), [torch.ones(size)])
            whole.norm(torch.ones(size), torch.ones(size))
            whole.wave(torch.ones(size), torch.ones(size))
    assert [str(one.message) for one in caught] == [
        f"{whole.__name__}::mix_ has no cpu kernel, so whole_plain:mix_ runs instead"
    ]


def test_the_reference_runs_behind_the_checks(whole, calls):
    with pytest.raises(RuntimeError, match="requires eps > 0"):
        whole.norm(numbers(3), numbers(3), -1.0)
    with pytest.raises(RuntimeError, match=r"weight must be T\[D\]"):
        whole.norm(numbers(3), numbers(1))
    assert calls == []


def test_its_result_is_held_to_the_rule(whole, plain, monkeypatch):
    monkeypatch.setattr(plain, "norm", lambda x, weight, eps: x[1:])
    with pytest.raises(RuntimeError, match=r"returned float64\[2\] for result, whose rule is"):
        whole.norm(numbers(3), numbers(3))


def test_a_kernels_error_is_not_hidden(whole, calls):
    with pytest.raises(RuntimeError, match="the kernel takes no negative shift"):
        whole.wave(numbers(3).requires_grad_(), numbers(3), shift=-1.0)
    assert calls == []


def test_values_come_from_the_kernel(whole, calls):
    result = whole.wave(x := numbers(3).requires_grad_(), numbers(3))
    assert calls == []
    grad(result.sum(), x)
    assert calls == ["wave"]


def test_a_formula_wins_at_the_orders_that_it_has(whole, calls):
    x, w = numbers(3).requires_grad_(), numbers(3, start=4)
    grad(whole.cube(x, w).sum(), x)
    func.grad(lambda x: whole.cube(x, w).sum())(x)
    (first,) = grad(whole.cube(x, w).sum(), x, create_graph=True)
    assert calls == []
    assert_close(grad(first.sum(), x)[0], 6 * x * w)
    assert calls == ["cube"]


def test_check_shows_what_runs_on_the_reference(whole):
    rows = {
        line.split()[0]: " ".join(line.split())
        for line in invoke(whole.spec.parent, "check").split("\n\n")[0].splitlines()
    }
    assert "else reference fp32 reference reference" in rows["wave"]
    assert " reference for w " in rows["cube"]
    assert rows["norm"].startswith("norm reference ")
    assert " yes auto " in rows["both"]
