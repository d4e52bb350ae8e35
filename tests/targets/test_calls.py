"""The wrapper, the path to the dispatcher, and every kind of argument."""

import inspect
import threading
import typing

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from opgen.testing import cases
from support.commands import outcomes


def test_wrapper_has_the_schemas_signature(zoo):
    expected = "(x: torch.Tensor, y: torch.Tensor, a: float = 1.0) -> torch.Tensor"
    assert str(inspect.signature(zoo.mul)) == expected
    assert typing.get_type_hints(zoo.list)["return"] == list[torch.Tensor]
    assert not hasattr(zoo, "_once_backward")


def test_doc_stays_text(zoo):
    assert zoo.mul.__doc__.startswith('Text stays text: """ \\N{x} */ {{ 1 + 1 }} ??/ é \\\n')
    assert "x: T[...]" in zoo.mul.__doc__


def test_every_type_reaches_the_kernel_and_comes_back(zoo):
    given = ([1, 2], [0.5, 1.5], [False, True], "é", [torch.ones(1), None], torch.int8)
    seen = zoo.describe(*given, device="cpu", format=torch.channels_last)
    assert seen == ("é 2 int8 on last", 42, 1.5, True, [1, 2])
    assert zoo.describe([], None, [True, False], None, [])[:3] == ("- 0 other - first", 42, -1)


@pytest.mark.parametrize("compiled", [False, True])
def test_keywords_work_as_names(zoo, compiled):
    function = (
        torch.compile(zoo.lambda_, fullgraph=True, backend="aot_eager") if compiled else zoo.lambda_
    )
    x = torch.ones(2, requires_grad=True)
    result = function(in_=x, class_=5, lambda_=0.5, new=4, on=True)
    assert result.tolist() == [11, 11]
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [10, 10]


def test_lists_of_tensors(zoo):
    assert [t.tolist() for t in zoo.list([torch.ones(1), torch.ones(2)])] == [[2], [2, 2]]
    assert zoo.list([]) == []


def test_an_op_without_tensors_runs_on_its_device_argument(zoo):
    assert zoo.sevens([2]).tolist() == [7, 7]
    assert zoo.sevens([2, 3], device="meta").is_meta


def test_composite_returns_a_view_and_is_differentiated(zoo):
    x = torch.ones(2, 3, requires_grad=True)
    assert zoo.first_row(x)._base is x
    assert torch.func.grad(lambda x: zoo.first_row(x).sum())(x).tolist() == [[1] * 3, [0] * 3]


def test_modes_profiler_and_fx_see_the_op(zoo):
    x, seen = torch.ones(2), []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Dispatches(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    for mode in (Functions(), Dispatches()):
        with mode:
            zoo.mul(x, x)
    assert seen == [zoo.ops.mul.default] * 2
    with torch.autograd.profiler.profile() as profile:
        zoo.mul(x, x)
    assert zoo.ops.mul.default.name() in [event.name for event in profile.function_events]
    graph = torch.fx.symbolic_trace(lambda a: zoo.mul(a, a)).graph
    assert zoo.ops.mul.default in [node.target for node in graph.nodes]


@pytest.mark.parametrize("step", [range(1, 3), torch.tensor([1, 2]), torch.tensor([1, 2]).numpy()])
def test_a_pair_may_be_a_range_or_an_array(zoo, step):
    assert zoo.shaped(torch.ones(2, 4), None, 2, step, flip=True)[1].shape == (1, 2)


def test_an_fx_graph_takes_a_number_or_a_list_for_a_pair(zoo):
    graph = torch.fx.symbolic_trace(lambda x, step: zoo.shaped(x, None, 2, step, flip=True)[1])
    assert [graph(torch.ones(2, 4), step).shape for step in (2, (1, 3))] == [(2, 2), (1, 3)]


def test_a_subclass_keeps_its_torch_function(zoo):
    class Marked(torch.Tensor):
        pass

    x = torch.ones(2, 4).as_subclass(Marked)
    assert type(zoo.shaped(x, None, 2, 1)[0]) is Marked


def test_the_gil_is_released_while_a_kernel_runs(zoo):
    flag = torch.zeros(1, dtype=torch.int64)

    def answer():
        while flag.item() != 1:
            pass
        flag.fill_(2)

    threading.Thread(target=answer, daemon=True).start()
    assert zoo.wait_for_flag(flag) is True


@pytest.mark.parametrize("bad", ["text", None, 2**70, [1.0]])
def test_a_wrong_type_names_the_op(zoo, bad):
    with pytest.raises(RuntimeError, match="zoo::shaped"):
        zoo.shaped(torch.ones(2, 4), None, bad)


def test_a_python_kernel_is_imported_at_its_first_call(zoo):
    with pytest.raises(ImportError, match=r"zoo::absent.*no_such_module"):
        zoo.absent(torch.ones(1))


@pytest.mark.parametrize("name", ["racy", "racy_python"])
def test_nondeterministic_kernels_raise_in_deterministic_mode(zoo, name):
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match=r"zoo::racy.* does not have a deterministic"):
            getattr(zoo, name)(torch.ones(2))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", ["racy", "racy_python"])
def test_results_are_held_to_their_rule(zoo, name):
    x = torch.ones(2)
    assert getattr(zoo, name)(x).data_ptr() != x.data_ptr()
    with pytest.raises(
        RuntimeError, match=r"returned float32\[3\] for result, whose rule is T\[2\]"
    ):
        getattr(zoo, name)(torch.ones(3))


def test_opgen_test_sees_what_a_kernel_leaves_unwritten(zoo):
    (case,) = cases(zoo.spec, ops=["idle"], checks=["written"])
    with pytest.raises(AssertionError, match="left unwritten"):
        case.run()


@pytest.mark.parametrize("target", ["native", "slow", "stable"])
def test_a_number_is_not_cut_to_fit_a_kernels_own_type(zoo):
    assert zoo.narrow(2**31 - 256, 255) == 2**31 - 1
    for name, arguments in (("n", [2**32 + 5]), ("n", [-(2**31) - 1]), ("byte", [0, -1])):
        with pytest.raises(RuntimeError, match=f"zoo::narrow: {name} "):
            zoo.narrow(*arguments)


def test_a_result_is_a_tensor_of_its_own(zoo):
    x = torch.ones(2, requires_grad=True)
    zoo.kept(x, False).add_(1)
    again = zoo.kept(x.detach(), False)
    assert (again.tolist(), again.grad_fn) == ([0, 0], None)
    zoo.kept(x, True).add_(1)
    assert x.tolist() == [1, 1]


def test_the_fast_path_serves_native_alone(zoo):
    x = torch.ones(2, requires_grad=True)
    is_python = isinstance(zoo.mul(x, x).grad_fn, torch.autograd.function.BackwardCFunction)
    assert is_python == (zoo.target != "native")


@pytest.mark.parametrize("target", ["native", "python"])
@pytest.mark.parametrize(
    "op",
    ["mul", "two", "fused_add_rms_norm", "add_", "add.out", "attention", "gemm", "positives",
     "shaped", "lambda_", "list", "sevens"],
)  # fmt: skip
def test_opgen_test_passes_many_kinds_of_op(zoo, op):
    found = outcomes(zoo.spec, op)
    assert found["runs"] == found["fake"] == "ok"
