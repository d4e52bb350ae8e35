import numpy as np
import pytest
import torch
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_five_sizes_make_one_graph_forward_and_backward(zoo):
    def function(x, size):
        first, second = zoo.two(zoo.mul(x, x))
        return first.sum(1) * second, zoo.shaped(x.detach(), None, size, 2)[0]

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in range(2, 7):
        x = torch.randn(size + 1, 4 * size + 9, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if size > 2 else "default"):
            results = [f(x, 4 * size + 1) for f in (compiled, function)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result[0].sum(), x) for result in results))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.vmap])
def test_compiled_transforms(zoo, transform):
    function, x = transform(lambda x: zoo.mul(zoo.exp(x), x)), torch.randn(2, 2)
    assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export_where_a_data_dependent_length_feeds_the_next_op(zoo, strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            kept = zoo.positives(x)
            rows = zoo.mul(kept, kept)[:, None].expand(-1, 4)
            return zoo.two(rows)[1], zoo.shaped(rows, None, 2)[0]

    shapes = ({0: torch.export.Dim("n")},)
    program = torch.export.export(Model(), (torch.randn(8),), dynamic_shapes=shapes, strict=strict)
    for x in (torch.randn(13), -torch.ones(5), torch.tensor([1.0, -1.0, -1.0])):
        assert_close(program.run_decompositions().module()(x), Model()(x))


def test_the_checks_hold_while_tracing(zoo):
    with pytest.raises(Exception, match="zoo::mul: y must be T"):
        torch.compile(zoo.mul, fullgraph=True)(torch.ones(2), torch.ones(3))


def test_two_draws_are_not_merged_into_one(zoo):
    function = torch.compile(lambda x: (zoo.noise(x), zoo.noise(x)), backend="aot_eager")
    x = torch.ones(8, requires_grad=True)
    first, second = function(x)
    assert not torch.equal(first, second)
    assert_close(torch.autograd.grad((first + second).sum(), x)[0], first + second)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_op_that_only_has_an_effect_is_not_dead_code(zoo, backend):
    def function(x):
        zoo.check_finite(x)
        return zoo.mul(x, x)

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    assert compiled(torch.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="not finite"):
        compiled(torch.full([2], torch.nan))


class BothOverloads(torch.nn.Module):
    def __init__(self, zoo):
        super().__init__()
        self.add, self.add_out = zoo.add, zoo.add_out

    def forward(self, x, out):
        return self.add(self.add_out(x, x, out=out), x)


def test_an_op_and_its_out_overload_both_compile(zoo):
    x, out = torch.ones(2), torch.empty(2)
    assert torch.compile(BothOverloads(zoo), fullgraph=True)(x, out).tolist() == [3, 3]
    assert out.tolist() == [2, 2]


@pytest.mark.parametrize("target", ["native"])
def test_they_compile_ahead_of_time_too(zoo, tmp_path):
    x, out = torch.ones(2), torch.empty(2)
    program = torch.export.export(BothOverloads(zoo), (x, out.clone()))
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "m.pt2"))
    assert torch._inductor.aoti_load_package(path)(x, out).tolist() == [3, 3]
    assert out.tolist() == [2, 2]


def test_a_kernel_runs_as_in_eager_mode_where_the_graph_breaks(edges):
    def drawn(function):
        np.random.seed(0)
        return function(torch.zeros(3))

    for noisy in (edges.noisy, edges.ops.noisy):
        torch.compiler.reset()
        compiled = torch.compile(lambda x, noisy=noisy: noisy(x + 1) * 2, backend="eager")
        assert_close(drawn(compiled), 2 * (1 + drawn(noisy)))


def test_an_op_that_reads_the_host_stays_out_of_cuda_graphs(edges):
    assert torch.Tag.cudagraph_unsafe in edges.ops.arrived.default.tags
    assert torch.Tag.cudagraph_unsafe not in edges.ops.borrowed.default.tags


@pytest.mark.parametrize("edges", ["python"], indirect=True)
def test_an_inline_kernel_that_cannot_be_traced(edges):
    with pytest.raises(RuntimeError, match=r"edges::unwrapped: .*wrap_triton"):
        torch.compile(edges.unwrapped, fullgraph=True, backend="aot_eager")(torch.ones(2))
