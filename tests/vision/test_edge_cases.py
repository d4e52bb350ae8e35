"""Input that torchvision is no oracle for. `make sanitize` runs these under AddressSanitizer."""

import itertools
import math
import os
import random

import pytest
import torch
from torch.testing import assert_close

import opgen_vision
from support.vision import ISAS, ORDERS, POOLING, boxes, corners, deform_arguments, with_gradients

each_pooling = pytest.mark.parametrize("name", POOLING)
# A device-side assert leaves a GPU unusable in its process, so test_on_gpu.py starts another.
without_a_gpu = pytest.mark.parametrize("ops", [*ISAS, *ORDERS], indirect=True)


def private_op(ops, name):
    return getattr(opgen_vision._generated if ops is opgen_vision else ops, name)


def pool(ops, name, input, rois, sampling=2):
    options = (sampling, *POOLING[name][1:]) if POOLING[name] else ()
    rois = torch.as_tensor(rois, dtype=torch.float32).view(-1, 5)
    return with_gradients(getattr(ops, name), input, rois, 2, 1.0, *options)


@each_pooling
@without_a_gpu
@pytest.mark.parametrize("index", [-3, -0.5, 1, 7, 1e30, math.nan])
def test_a_batch_index_outside_the_batch(ops, is_cuda, name, index):
    on_cpu = rf"^opgen_vision::{name}: box 0 has batch index"
    with pytest.raises(RuntimeError, match="assert: .* batch index" if is_cuda else on_cpu):
        pool(ops, name, torch.ones(1, 16, 5, 5), [index, 0, 0, 3, 3])


@each_pooling
@without_a_gpu
def test_a_batch_index_outside_the_batch_in_a_backward_op(ops, name):
    d_output, rois = torch.ones(1, 1, 1, 1), torch.tensor([[1.0, 0, 0, 3, 3]])
    sizes = (1, 5, 5)
    rest = (d_output.int(), *sizes) if name == "roi_pool" else (*sizes, 1.0, *POOLING[name])
    with pytest.raises(RuntimeError, match="batch index"):
        private_op(ops, f"_{name}_backward")(d_output, rois, *rest)


@each_pooling
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30, -1e10])
def test_a_box_with_an_unusable_coordinate_is_empty(ops, name, value):
    rois = torch.tensor([0.0, 0, 0, 3, 3]).repeat(4, 1)
    rois[:, 1:].fill_diagonal_(value)
    assert not any(tensor.any() for tensor in pool(ops, name, torch.ones(1, 16, 5, 5), rois, -1))


@each_pooling
@pytest.mark.parametrize("sampling", [-1, 2])
def test_huge_inverted_and_empty_boxes_give_finite_results(ops, name, sampling):
    ends = (-1.6e7, -1, 0, 2, 2.5, 5, 1.6e7)
    rois = [[0, *box] for box in itertools.product(ends, repeat=4)]
    for channels in (4, 16):
        output, gradient = pool(ops, name, torch.ones(1, channels, 5, 5), rois, sampling)
        assert 0 <= output.min() <= output.max() <= 1 + 1e-6
        assert gradient.isfinite().all()


@each_pooling
@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 4, 3, 3), 0), ((0, 4, 3, 3), 0), ((1, 0, 3, 3), 2), ((1, 16, 0, 3), 2)],
)
def test_empty_inputs_stay_in_the_graph(ops, name, shape, count):
    output, gradient = pool(ops, name, torch.ones(shape), [[0, 0, 0, 2, 2]] * count)
    assert (len(output), gradient.shape) == (count, shape)
    assert not output.any()
    assert not gradient.any()


@pytest.mark.parametrize("channels", [1, 8])
def test_roi_pool_passes_over_nan(ops, channels):
    input = torch.tensor([[math.nan, 1.0], [-math.inf, math.nan]]).repeat(1, channels, 1, 1)
    rois = torch.tensor([[0.0, 0, 0, 1, 1], [0, 0, 0, 0, 1]])
    assert ops.roi_pool(input, rois, 1)[:, 0].flatten().tolist() == [1, -math.inf]


@without_a_gpu
@pytest.mark.parametrize("pixel", [4, -2])
def test_a_stray_argmax_is_refused(ops, is_cuda, pixel):
    arguments = (torch.ones(1, 1, 2, 2), torch.zeros(1, 5), torch.full((1, 1, 1, 1), pixel).int())
    on_cpu = r"^opgen_vision::_roi_pool_gather: argmax points"
    with pytest.raises(RuntimeError, match="assert: .* argmax points" if is_cuda else on_cpu):
        private_op(ops, "_roi_pool_gather")(*arguments)


@pytest.mark.parametrize(
    ("rois", "scores", "threshold", "keep"),
    [
        ([[0, 0, 1, 1]] * 3, [1, 1, 1], 0.5, [0]),
        ([[0, 0, 2, 1], [0, 0, 1, 1]], [1, 2], 0.5, [1, 0]),
        ([[0, 0, 2, 1], [0, 0, 1, 1]], [1, 2], math.nextafter(0.5, 0), [1]),
        ([[1, 1, 1, 1]] * 2, [1, 2], 0.0, [1, 0]),
        ([[0, 0, 1, 1]] * 2, [1, math.nan], 0.5, [1]),
        ([[0, 0, 1, 1], [0, math.nan, 1, 1], [0, 0, 1, 1]], [2, 3, 1], 0.5, [1, 0]),
        ([[0, 0, 1, 1], [-math.inf, 0, math.inf, 1], [1, 1, 0, 0]], [3, 2, 1], 0.0, [0, 1, 2]),
    ],
    ids=["ties", "on", "just over", "no area", "NaN score", "NaN box", "infinite and inverted"],
)
def test_nms_has_one_answer(ops, rois, scores, threshold, keep):
    assert (
        ops.nms(torch.tensor(rois).float(), torch.tensor(scores).float(), threshold).tolist()
        == keep
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("count", [4, 5000])  # torch sorts long tensors in another way
def test_the_sign_of_a_nan_or_a_zero_score_is_ignored(ops, dtype, count):
    scores = torch.full([count], -1.0, dtype=dtype)
    scores[:4] = torch.tensor([-0.0, 0.0, math.nan, math.nan])
    scores.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize])[2] = -1  # a NaN
    rois = torch.tensor([0.0, 0, 1, 1]).repeat(count, 1)
    rois[:4, 2:] = 0
    assert ops.nms(rois, scores, 0.5).tolist() == [2, 3, 0, 1, 4][:count]


def test_nms_along_a_chain_keeps_every_other_box(ops):
    rois = torch.tensor([0.0, 0, 3, 1]) + torch.arange(1100)[:, None] * torch.tensor([1, 0, 1, 0])
    assert ops.nms(rois, -torch.arange(1100.0), 0.3).tolist() == list(range(0, 1100, 2))


def test_an_infinite_gradient_reaches_only_the_pixels_of_its_bin(ops):
    input = torch.ones(1, 1, 8, 8, requires_grad=True)
    output = ops.roi_align(input, torch.tensor([[0.0, 0.5, 0.5, 8.5, 8.5]]), 2, 1.0, 1)
    output.backward(torch.tensor([math.inf, 1, 1, 1]).view_as(output))
    assert input.grad[0, 0].isfinite().logical_not().nonzero().unique().tolist() == [2, 3]


@pytest.mark.parametrize(("x", "slope"), [(-1.5, 0), (-1, 2), (0, 3), (1, -5), (2, 0)])
def test_an_offset_on_a_pixel_or_the_border_has_the_slope_on_its_right(ops, x, slope):
    input, offset = torch.tensor([[[[2.0, 5]]]]), torch.zeros(1, 2, 1, 2)
    offset[0, 1, 0, 0] = x
    output = ops.deform_conv2d(input, offset.requires_grad_(), torch.ones(1, 1, 1, 1))
    assert torch.autograd.grad(output.sum(), offset)[0][0, 1, 0, 0] == slope


@pytest.mark.parametrize("value", [math.nan, math.inf, -1e30])
def test_a_tap_with_an_unusable_offset_reads_zero(ops, value):
    arguments = (torch.ones(1, 2, 3, 3), torch.full((1, 2, 3, 3), value), torch.ones(2, 2, 1, 1))
    assert not any(tensor.any() for tensor in with_gradients(ops.deform_conv2d, *arguments))


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 4, 3, 3), (1, 2, 3, 2), (2, 4, 1, 1)],
        [(1, 4, 3, 3), (1, 3, 3, 3), (2, 4, 1, 1)],
        [(1, 4, 3, 3), (1, 6, 3, 3), (2, 4, 1, 1)],
        [(1, 4, 3, 3), (1, 2, 3, 3), (2, 3, 1, 1)],
        [(1, 4, 3, 3), (1, 2, 3, 3), (2, 0, 1, 1)],
    ],
)
def test_shapes_that_make_no_convolution(shapes):
    with pytest.raises(RuntimeError, match="opgen_vision::deform_conv2d: requires"):
        opgen_vision.deform_conv2d(*map(torch.ones, shapes))


def test_indices_past_32_bits(ops):
    # On the CPU, only the pages that are touched take memory.
    storage = torch.empty(2**31 + 64, dtype=torch.float16, device=getattr(ops, "device", "cpu"))
    input = storage.as_strided((2, 1, 4, 4), (2**31, 16, 4, 1))
    input[0], input[1] = 1, 2
    assert ops.roi_align(input, torch.tensor([[1.0, 0, 0, 2, 2]]), 1).item() == 2


@each_pooling
def test_rows_that_lie_more_than_32_bits_apart(ops, name):
    storage = torch.empty(2**31 + 64, dtype=torch.float16, device=getattr(ops, "device", "cpu"))
    input = storage.as_strided((1, 4, 3, 4), (0, 4, 2**30, 1)).copy_(torch.randn(1, 4, 3, 4))
    results = (pool(ops, name, one, [0, 0, 0, 4, 4]) for one in (input, input.contiguous()))
    assert_close(*results)


@pytest.mark.parametrize(
    ("size", "bins", "argument"), [(2**16, 1, "input has"), (1, 2**16, "output_size is")]
)
def test_more_pixels_or_bins_than_32_bits_count(ops, size, bins, argument):
    input = torch.ones((), device=getattr(ops, "device", "cpu")).expand(1, 1, size, size)
    with pytest.raises(RuntimeError, match=rf"^opgen_vision::roi_align: {argument} 65536 x 65536"):
        ops.roi_align(input, torch.zeros(0, 5), bins)


def test_roi_pool_makes_an_argmax_only_for_a_gradient():
    input, rois = torch.randn(2, 5, 6, 6), boxes(4, 2, 6).float()

    def pooled(input):
        return opgen_vision.roi_pool(input, rois, 2)

    def called(input):
        with torch.autograd.profiler.profile() as profile:
            pooled(input)
        return {event.name for event in profile.function_events if "vision::" in event.name}

    assert called(input) == {"opgen_vision::_roi_pool_values"}
    assert called(input.clone().requires_grad_()) == {"opgen_vision::roi_pool"}
    # Neither a tangent nor a batched tensor says that it needs one.
    expected = torch.autograd.functional.jacobian(pooled, input)
    assert_close(torch.func.jacfwd(pooled)(input), expected)
    assert_close(torch.func.jacrev(lambda x: torch.vmap(pooled)(x[None])[0])(input), expected)


@pytest.mark.parametrize("name", [*POOLING, "deform_conv2d"])
def test_cpu_backward_gives_the_same_bits_every_time(name):
    if name == "deform_conv2d":
        arguments = deform_arguments(random.Random(3), torch.float32)
    else:
        arguments = (torch.randn(2, 160, 20, 20), boxes(300, 2, 20).float(), 2, 1.0, *POOLING[name])
    first, *others = (with_gradients(getattr(opgen_vision, name), *arguments) for _ in range(5))
    for other in others:
        assert_close(other, first, rtol=0, atol=0)


def test_batch_indices_of_a_list_survive_bfloat16():
    input = torch.arange(300.0).view(300, 1, 1, 1)
    rois = [corners(1, 1, torch.bfloat16).zero_() for _ in range(300)]
    assert torch.equal(opgen_vision.roi_pool(input, rois, 1), input)


@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12e9, reason="needs 12 GB of memory"
)
def test_more_than_2_to_the_31_output_elements():
    input = torch.arange(2, dtype=torch.bfloat16).view(2, 1, 1, 1).expand(2, 1024, 2, 2)
    rois = torch.tensor([0.0, 0, 0, 1, 1]).repeat(2050, 1)
    rois[-1, 0] = 1
    output = opgen_vision.roi_align(input, rois, 32, 1.0, 1)
    assert output.numel() > 2**31
    assert output[-1].eq(1).all()
    assert output[[0, 1, -2]].eq(0).all()
