import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close


def compiled_with_graphs(function):
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph.code)
        return graph

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=keep)
    return torch.compile(function, fullgraph=True, dynamic=True, backend=backend), graphs


def test_the_graph_shows_the_kernel_and_the_formulas_give_the_gradients(parts):
    function, graphs = compiled_with_graphs(lambda x, y: parts.softmax(parts.gate(x, y)))
    for rows in (5, 9):
        inputs = torch.randn(rows, 3, requires_grad=True), torch.randn(3, requires_grad=True)
        ours, eager = function(*inputs), parts.softmax(parts.gate(*inputs))
        assert_close(ours, eager)
        assert_close(*(torch.autograd.grad(one[:, 0].sum(), inputs) for one in (ours, eager)))
    forward, backward = graphs
    assert "aten.sin" in forward and "parts.gate" not in forward and "parts.softmax" in forward
    assert "aten.cos" not in backward  # as the kernel's own derivative would have


def test_a_kernel_that_mutates(parts):
    function, graphs = compiled_with_graphs(lambda x, w: parts.scale_(x, w) + 1)
    x = torch.full((4,), 2.0)
    assert function(x, torch.full((4,), 3.0)).tolist() == [7.0] * 4
    assert x.tolist() == [6.0] * 4
    assert "aten.mul" in graphs[0] and "parts" not in graphs[0]


def test_a_neighbour_fuses_with_it(parts):
    x = torch.randn(64)
    function = torch.compile(lambda x: parts.gate(x, x).exp(), fullgraph=True)
    result, (code,) = run_and_get_code(function, x)
    assert_close(result, (x.sin() * x).exp())
    assert code.count("async_compile.cpp_pybinding(") == 1
    assert "torch.ops.parts" not in code.partition("def call(")[2]


def test_export_keeps_the_op_whole(parts):
    class Model(torch.nn.Module):
        def forward(self, x):
            return parts.gate(x, x)

    program = torch.export.export(Model(), (torch.ones(2),)).run_decompositions()
    assert "torch.ops.parts.gate" in program.graph_module.code


def test_the_rules_are_still_checked(parts):
    function, _ = compiled_with_graphs(parts.gate)
    with pytest.raises(RuntimeError, match="parts::gate: y must be T"):
        function(torch.ones(2), torch.ones(2).double())


def test_each_result_is_a_tensor_of_its_own(parts):
    def function(x):
        a, b, same = parts.twins(x)
        return a.add_(1), b, same.add_(5), x

    found = compiled_with_graphs(function)[0](torch.ones(()))
    assert [tensor.item() for tensor in found] == [3, 2, 6, 1]
