"""A formula's call goes to ATen only where Python has no function that takes its arguments."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.projects import write
from support.targets import build_for

pytestmark = pytest.mark.python_target

# Each reaches `aten::roll` or `aten::elu`, by a different kind of function.
FAILING = {
    "builtin": "torch.roll(grad, [1], [0])",
    "method": "grad.roll([1], [0])",
    "in_python": "torch.nn.functional.elu(grad, 1.0)",
    "packet": "torch.ops.aten.roll(grad, [1], [0])",
    "overload": "torch.ops.aten.roll.default(grad, [1], [0])",
}
MISFITS = {
    "too_many": "torch.nn.functional.elu(grad, 1.0, 2.0, 1.0)",
    "keyword": "torch.nn.functional.elu(grad, scale=2.0)",
    "number_in_builtin": "torch.maximum(2 * grad, 0)",
    "number_in_method": "(2 * grad).maximum(0)",
    "number_in_packet": "torch.ops.aten.maximum(2 * grad, 0)",
}
OTHERS = {
    "bad_dim": "torch.roll(grad, [1, 1], [0])",
    "fits_nothing": "torch.roll(grad, 0.5)",
    "inplace": "grad * torch.nn.functional.relu(x, True)",
    "inplace_by_keyword": "grad * torch.nn.functional.relu(x, inplace=True)",
}
ENTRY = """
- func: {}(Tensor x) -> Tensor
  dispatch: {{CPU: "torch:clone"}}
  derivatives:
    x: {}
"""


@pytest.fixture(scope="module")
def calls(tmp_path_factory, quick_build):
    entries = "".join(ENTRY.format(*entry) for entry in (FAILING | MISFITS | OTHERS).items())
    spec = f"namespace: calls\nops:{entries}"
    folder = write(tmp_path_factory.mktemp("calls"), {"ops.yaml": spec})
    return build_for("python", folder, "calls", quick_build)


def gradient(op, x=None):
    x = torch.ones(3, requires_grad=True) if x is None else x
    return torch.autograd.grad(op(x).sum(), x)[0]


class FailsOnce(TorchDispatchMode):
    def __init__(self, error):
        super().__init__()
        self.error, self.runs = error, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in (torch.ops.aten.roll.default, torch.ops.aten.elu.default):
            self.runs += 1
            if self.runs == 1:
                raise self.error
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", [RuntimeError, TypeError, ValueError, AssertionError])
@pytest.mark.parametrize("name", FAILING)
def test_an_error_in_the_function_comes_out_and_it_ran_once(calls, name, kind):
    error = kind("helper() takes 1 positional argument but 2 were given")
    with FailsOnce(error) as mode, pytest.raises(kind) as caught:
        gradient(getattr(calls, name))
    assert caught.value is error and mode.runs == 1


def test_an_error_of_torchs_own_is_not_retried(calls):
    with torch.profiler.profile() as profile, pytest.raises(RuntimeError, match="must align"):
        gradient(calls.bad_dim)
    assert [event.name for event in profile.events()].count("aten::roll") == 1


@pytest.mark.parametrize("name", MISFITS)
def test_arguments_that_only_aten_takes(calls, name):
    assert gradient(getattr(calls, name)).tolist() == [2, 2, 2]


def test_arguments_that_nothing_takes_raise_pythons_error(calls):
    with pytest.raises(TypeError, match=r"roll\(\): argument 'shifts'"):
        gradient(calls.fits_nothing)


@pytest.mark.parametrize("name", ["inplace", "inplace_by_keyword"])
def test_inplace_leaves_the_saved_tensor_alone(calls, name):
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    assert gradient(getattr(calls, name), x).tolist() == [0, 2] and x.tolist() == [-1, 2]
