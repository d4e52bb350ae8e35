import pytest
import torch

from support.projects import opgen, python_in

SCRIPT = """
    import sys, pytest, torch
    torch.ops.load_library("build/libnative_zoo.so")
    ops, x = torch.ops.native_zoo, torch.ones(2)
    assert "native_zoo" not in sys.modules and not hasattr(ops, "exp")

    assert ops.mul(x, x + 1, 3.0).tolist() == [6.0, 6.0]
    with pytest.raises(RuntimeError, match="native_zoo::mul: y must be T"):
        ops.mul(x, x.double())
    with pytest.raises(RuntimeError, match="derivative for native_zoo::mul is not implemented"):
        ops.mul(x.clone().requires_grad_(), x).sum().backward()
    assert ops.sevens([2]).tolist() == [7.0, 7.0]
    assert ops.last([None, x]).tolist() == [1.0, 1.0]

    assert ops.add_(x, x + 1) is x and (x.tolist(), x._version) == ([3.0, 3.0], 1)
    assert ops._opgen_add_(x, x + 1) is None and (x.tolist(), x._version) == ([7.0, 7.0], 2)
    a, b = torch.ones(2, 2), torch.ones(2, 2)
    ops.fused_add_rms_norm(a, b, x)
    assert (a._version, b._version, b.sum()) == (1, 1, 8)
    written = torch.ones(2, requires_grad=True).clone()
    ops.add_(written, x)
    with pytest.raises(RuntimeError, match="derivative for native_zoo::add_ is not implemented"):
        written.sum().backward()
    a = torch.ones(2, 2, requires_grad=True).clone()
    with pytest.raises(RuntimeError, match="native_zoo::fused_add_rms_norm"):
        ops.fused_add_rms_norm(a, b, x)
        a.sum().backward()
    print("done")
    """
RUN_SAVED = """
    import torch
    torch.ops.load_library("build/libnative_zoo.so")
    print(torch.jit.load("saved.pt")(torch.full([2], 7.0)).tolist())
    """

TUNED = """
    import pytest, torch
    torch.ops.load_library("build/libnative_tuned.so")
    ops, weight = torch.ops.native_tuned, torch.ones(2, requires_grad=True)
    assert [ops.which.mixed(torch.ones(count)).item() for count in (1, 2)] == [1, 4]
    loss, slope = ops.energy(torch.ones(1, 3), 2.0)
    assert loss.tolist() == [6] and slope is None
    assert ops.told(weight, weight, base=5) == 5
    assert ops.step_(weight, torch.ones(2)).tolist() == [0, 0] and weight.is_leaf
    print("done")
    """

on_native = pytest.mark.parametrize("target", ["native"])


@pytest.fixture
def folder(zoo, quick_build):
    opgen("build", "--library", cwd=zoo.spec.parent, env=quick_build)
    return zoo.spec.parent


@on_native
def test_each_kind_of_op_runs_without_the_package(folder):
    assert python_in(folder, SCRIPT).endswith("done\n")


@on_native
@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_so_does_a_saved_program(zoo, folder):
    def function(x):
        return zoo.lambda_(x, lambda_=3.0)

    torch.jit.script(function).save(str(folder / "saved.pt"))
    assert python_in(folder, RUN_SAVED).endswith(f"{function(torch.full([2], 7.0)).tolist()}\n")


@pytest.mark.parametrize("tuned", ["native"], indirect=True)
def test_lists_and_hidden_arguments_without_the_package(tuned, quick_build):
    opgen("build", "--library", cwd=tuned.spec.parent, env=quick_build)
    assert python_in(tuned.spec.parent, TUNED).endswith("done\n")
