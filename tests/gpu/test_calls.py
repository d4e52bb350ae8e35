"""What only a real GPU shows of a generated op, under each target."""

import pytest
import torch
from torch.testing import assert_close

from support.projects import opgen

pytestmark = pytest.mark.gpu


def leaves(*shapes):
    return [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]


def step(mul, gemm, x, y):
    loss = gemm(mul(x, y), x.T).square().sum()
    return loss.detach(), *torch.autograd.grad(loss, (x, y))


def test_opgen_test_is_green(gpu_ops):
    ops = [word for op in ("mul", "scale_", "sevens", "gemm") for word in ("--op", op)]
    assert " 0 failed, 0 skipped" in opgen("test", gpu_ops.spec, *ops)


def test_forward_and_backward_stay_on_the_current_stream(gpu_ops):
    x, y = leaves((8, 5), (5,))
    expected = step(torch.mul, torch.mm, x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(gpu_ops.mul, gpu_ops.gemm, x * 3, y)  # loading a kernel would synchronise
        torch.cuda._sleep(100_000_000)
        actual = step(gpu_ops.mul, gpu_ops.gemm, x * 1, y * 1)
    torch.cuda.synchronize()
    assert_close(actual, expected)


def test_forward_and_backward_replay_from_a_graph(gpu_ops):
    x, y = leaves((8, 5), (5,))
    graph = torch.cuda.CUDAGraph()
    step(gpu_ops.mul, gpu_ops.gemm, *leaves((8, 5), (5,)))
    with torch.cuda.graph(graph):
        actual = step(gpu_ops.mul, gpu_ops.gemm, x, y)
    x.data.normal_()
    graph.replay()
    assert_close(actual, step(torch.mul, torch.mm, x.detach().requires_grad_(), y * 1))


def test_inductor_replays_a_mutating_op_from_its_graphs(gpu_ops):
    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def compiled(x):
        product = gpu_ops.mul(x, x)
        gpu_ops.scale_(product, 3.0)
        return product + 1

    for x in torch.randn(4, 9, device="cuda"):
        assert_close(compiled(x.clone()), 3 * x * x + 1)


@pytest.mark.parametrize("lower", [torch.float16, torch.bfloat16])
def test_autocast(gpu_ops, lower):
    x, y = leaves((4, 4), (4, 4))
    with torch.autocast("cuda", dtype=lower):
        actual, expected = gpu_ops.mul(gpu_ops.gemm(x, y), y), ((x @ y).float() * y).to(lower)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(result.sum(), (x, y)) for result in (actual, expected)))


def test_tensors_on_two_devices_are_refused(gpu_ops):
    with pytest.raises(RuntimeError, match=r"gpu::mul: .*cuda:0"):
        gpu_ops.mul(torch.ones(3, device="cuda"), torch.ones(3))


def test_a_factory_op_takes_its_device(gpu_ops):
    for device in ("cuda", "cuda:0", torch.device("cuda")):
        assert_close(gpu_ops.sevens([2], device=device), torch.full([2], 7.0, device="cuda:0"))


def test_a_strided_argument_is_written_in_place(gpu_ops):
    base = torch.ones(4, 2, device="cuda")
    gpu_ops.scale_(base[:, 1], 2.0)
    assert base.tolist() == [[1, 2]] * 4


def test_a_generator_on_the_gpu_is_the_one_drawn_from(gpu_ops):
    ours, theirs = (torch.Generator("cuda").manual_seed(3) for _ in range(2))
    actual = gpu_ops.noise(torch.zeros(5, device="cuda"), ours)
    assert_close(actual, torch.rand(5, generator=theirs, device="cuda"))


def test_running_out_of_memory_raises_torchs_own_error(gpu_ops):
    with pytest.raises(torch.OutOfMemoryError):
        gpu_ops.sevens([1 << 45], device="cuda")


def test_so_does_running_out_of_memory_inside_a_kernel(gpu_ops):
    if gpu_ops.target != "python" and torch.__version__ < "2.13":
        pytest.skip("this torch doesn't say why a stable call failed")
    with pytest.raises(torch.OutOfMemoryError):
        gpu_ops.huge(torch.ones(12345, device="cuda"))


def test_a_nondeterministic_kernel_is_refused_in_deterministic_mode(gpu_ops):
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="deterministic"):
            gpu_ops.sevens([1], device="cuda")
    finally:
        torch.use_deterministic_algorithms(False)
