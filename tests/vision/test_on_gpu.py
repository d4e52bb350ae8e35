"""What the emulator can't show: streams, graphs, true concurrency, and large inputs."""

import random

import pytest
import torch
from torch.testing import assert_close

import opgen_vision
from support.projects import ROOT, python_in
from support.vision import POOLING, boxes, corners, deform_arguments, with_gradients

pytestmark = pytest.mark.gpu


def on_gpu(arguments):
    return [a.cuda() if isinstance(a, torch.Tensor) else a for a in arguments]


def small_arguments(name):
    if name == "deform_conv2d":
        return on_gpu(deform_arguments(random.Random(0)))
    return on_gpu([torch.randn(1, 4, 9, 9).double(), boxes(5, 1, 9), 2, 1.0, *POOLING[name]])


@pytest.mark.parametrize("name", [*POOLING, "deform_conv2d"])
def test_forward_and_backward_replay_from_a_graph(name):
    """A capture also fails if a kernel synchronises, or leaves the current stream."""
    function, arguments = getattr(opgen_vision, name), small_arguments(name)
    with_gradients(function, *arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(function, *arguments)
    arguments[0].normal_()
    graph.replay()
    assert_close(results, with_gradients(function, *arguments))


@pytest.mark.parametrize("name", POOLING)
def test_a_batch_index_outside_the_batch_is_a_device_side_assert(name):
    script = f"""
        import torch, opgen_vision
        rois = torch.tensor([[1.0, 0, 0, 3, 3]], device="cuda")
        opgen_vision.{name}(torch.ones(1, 4, 5, 5, device="cuda"), rois, 2)
        torch.cuda.synchronize()
        """
    output = python_in(ROOT, script, code=1)
    assert "batch index outside the batch" in output and "device-side assert" in output


@pytest.mark.parametrize("name", POOLING)
def test_large_pooling_equals_the_cpus(name):
    input, rois = torch.randn(2, 49 * 6, 50, 84).double(), boxes(500, 2, 60)
    for laid_out in (input, input.to(memory_format=torch.channels_last)):
        arguments = (laid_out, rois, 7, 1.0, *POOLING[name])
        results = (
            with_gradients(getattr(opgen_vision, name), *a) for a in (arguments, on_gpu(arguments))
        )
        assert_close(*results, check_device=False)


def test_large_deform_conv2d_equals_the_cpus():
    shapes = [(3, 96, 61, 67), (3, 36, 61, 67), (8, 48, 3, 3), (8,)]  # 85 MB of columns: two runs
    arguments = (*(torch.randn(shape).double() for shape in shapes), 1, 1)
    results = (
        with_gradients(opgen_vision.deform_conv2d, *a) for a in (arguments, on_gpu(arguments))
    )
    assert_close(*results, check_device=False)


def test_large_batched_nms_takes_little_memory():
    count = 200_000
    arguments = (corners(count, 500).float(), torch.rand(count), torch.randint(80, [count]), 0.5)
    moved = on_gpu(arguments)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    keep = opgen_vision.batched_nms(*moved)
    assert torch.cuda.max_memory_allocated() - before < 100 * count
    assert torch.equal(keep.cpu(), opgen_vision.batched_nms(*arguments))


def test_large_output_of_more_than_2_to_the_31_elements():
    input = torch.arange(2).to("cuda", torch.bfloat16).view(2, 1, 1, 1).expand(2, 1024, 2, 2)
    rois = torch.tensor([0.0, 0, 0, 1, 1], device="cuda").repeat(2050, 1)
    rois[-1, 0] = 1
    output = opgen_vision.roi_align(input.requires_grad_(), rois, 32, 1.0, 1)
    assert output.numel() > 2**31
    assert output[-1].eq(1).all()
    assert not output[:-1].any()
    (gradient,) = torch.autograd.grad(output, input, output)
    assert gradient.flatten(1).unique(dim=1).tolist() == [[0], [256]]


def test_roi_align_backward_gives_the_same_bits_in_deterministic_mode():
    arguments = on_gpu([torch.randn(2, 40, 20, 20), boxes(300, 2, 20).float(), 7])
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (with_gradients(opgen_vision.roi_align, *arguments) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(others, [first] * 4, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_gpu_that_is_not_current():
    input, rois = torch.randn(1, 4, 9, 9), boxes(5, 1, 9).float()
    output = opgen_vision.roi_align(input.to("cuda:1"), rois.to("cuda:1"), 2)
    assert_close(output.cpu(), opgen_vision.roi_align(input, rois, 2))
