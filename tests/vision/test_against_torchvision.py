import itertools
import random

import pytest
import torch
from torch.testing import assert_close

import opgen_vision
from opgen_vision._testing import reference
from support.vision import POOLING, boxes, corners, deform_arguments, with_gradients


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", POOLING)
def test_pooling(ops, torchvision, name, dtype):
    rng = random.Random(0)
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}
    for _ in range(40):
        bins, scale = (rng.randint(1, 4), rng.randint(1, 4)), rng.choice([1.0, 0.5, 0.3])
        channels = rng.choice([1, 3, 5, 37]) * (bins[0] * bins[1] if name.startswith("ps") else 1)
        input = torch.randn(rng.randint(1, 3), channels, rng.randint(1, 40), 23, dtype=dtype)
        input = rng.choice([input, input.to(memory_format=torch.channels_last), input.mT])
        rois = boxes(rng.choice([1, 2, 30]), len(input), 30 / scale, dtype)
        options = (rng.choice([-1, 1, 2, 20]), rng.random() < 0.5)[: len(POOLING[name])]
        arguments = (input, rois, bins, scale, *options)
        actual = with_gradients(getattr(ops, name), *arguments)
        expected = with_gradients(getattr(torchvision.ops, name), *arguments)
        count = 1 if name == "ps_roi_pool" else 2
        assert_close(actual[:count], expected[:count], **tolerance)
        assert torch.equal(getattr(ops, name)(*arguments), actual[0])  # with no gradient


@pytest.mark.parametrize("name", POOLING)
@pytest.mark.parametrize(
    ("channels", "size", "count", "bins"),
    [(300, 9, 2, (3, 3)), (1, 30, 2, (17, 19)), (9, 70, 3, (1, 2)), (2, 17, 140, (2, 2))],
    ids=["channels", "bins", "pixels", "boxes"],
)
def test_pooling_more_than_a_cuda_block_takes(ops, torchvision, name, channels, size, count, bins):
    channels *= bins[0] * bins[1] if name.startswith("ps") else 1
    input, rois = torch.randn(1, channels, size, size).double(), boxes(count, 1, size)
    options = (-1, False)[: len(POOLING[name])]
    oracle = reference if name == "ps_roi_pool" else torchvision.ops
    expected = with_gradients(getattr(oracle, name), input, rois, bins, 1.0, *options)
    for laid_out in (input, input.to(memory_format=torch.channels_last)):
        actual = with_gradients(getattr(ops, name), laid_out, rois, bins, 1.0, *options)
        assert_close(actual, expected)


def test_ps_roi_pool_has_the_true_gradient_where_torchvision_does_not(ops, torchvision):
    input = torch.randn(1, 4, 4, 4, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0.0, 0, 0, 4, 4]], dtype=torch.float64)

    def passes(library):
        function = library.ps_roi_pool
        return torch.autograd.gradcheck(
            lambda x: function(x, rois, 2), input, raise_exception=False
        )

    assert passes(ops)
    assert not passes(torchvision.ops)
    arguments = (torch.randn(2, 36, 9, 8).double(), boxes(20, 2, 9), (2, 2), 1.0)
    assert_close(*(with_gradients(f.ps_roi_pool, *arguments) for f in (ops, reference)))


def test_deform_conv2d(ops, torchvision):
    rng = random.Random(0)
    for _ in range(30):
        arguments = deform_arguments(rng)
        assert_close(*(with_gradients(f.deform_conv2d, *arguments) for f in (ops, torchvision.ops)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "size"),
    [(37, 35, 1, (7, 15)), (6, 48, 3, (5, 5)), (130, 16, 1, (6, 8))],
    ids=["part of a panel and of a block", "groups", "deep"],
)
def test_deform_conv2d_of_many_filters(ops, torchvision, dtype, channels, filters, groups, size):
    """The CPU multiplies these as it gathers them, unless that would leave a thread idle."""
    shapes = [(2, channels, *size), (2, 18, *size), (filters, channels // groups, 3, 3), (filters,)]
    tensors = [torch.randn(shape).to(dtype) for shape in shapes]
    expected = torchvision.ops.deform_conv2d(*(tensor.double() for tensor in tensors), 1, 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        actual = ops.deform_conv2d(*tensors, 1, 1)
    finally:
        torch.set_num_threads(threads)
    tolerance = {} if dtype == torch.float64 else {"atol": 2e-4, "rtol": torch.finfo(dtype).eps}
    assert_close(actual, expected.to(dtype), **tolerance)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_deform_conv2d_over_several_runs_of_columns(torchvision, layout):
    shapes = [(3, 66, 23, 19), (3, 18, 23, 19), (33, 22, 3, 3)]
    tensors = [torch.randn(shape).to(memory_format=layout) for shape in shapes]
    wide = (*(tensor.double() for tensor in tensors), None, 1, 1)
    expected = with_gradients(torchvision.ops.deform_conv2d, *wide)
    assert_close(with_gradients(opgen_vision.deform_conv2d, *wide), expected)
    narrow = with_gradients(opgen_vision.deform_conv2d, *tensors, None, 1, 1)
    assert_close(narrow[:2], expected[:2], rtol=1e-4, atol=1e-3, check_dtype=False)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("count", [0, 1, 64, 65, 700])
def test_nms(ops, torchvision, dtype, count):
    for threshold in (-0.1, 0.0, 0.2, 0.5, 1.0):
        rois, scores = corners(count, 100, dtype), torch.rand(count, dtype=dtype)
        rois[:, 2:] = (rois[:, 2:] + 3 * rois[:, :2]) / 4
        expected = torchvision.ops.nms(rois, scores, threshold)
        assert torch.equal(ops.nms(rois, scores, threshold), expected)
        labels = torch.randint(4, (count,))
        if threshold >= 0:
            rois += 32  # torchvision keeps labels apart by shifting, which needs positive corners
            expected = torchvision.ops.batched_nms(
                rois.double(), scores.double(), labels, threshold
            )
            assert torch.equal(ops.batched_nms(rois, scores, labels, threshold), expected)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1, 2**24 - 64), (2**-79, 0), (2**58, 0)])
def test_nms_finds_a_rival_that_barely_overlaps_enough(ops, torchvision, unit, origin):
    """The copies of each box fill a block of the CPU kernel. The least areas round coarsely."""
    scores = -torch.arange(64.0)
    for axis, start, threshold in itertools.product((0, 1), range(1, 20), (0.1, 0.5, 0.75)):
        rois = torch.tensor([0.0, 0, 20, 20]).repeat(64, 1)
        rois[32:, axis] = start
        rois = rois * unit + origin
        expected = torchvision.ops.nms(rois, scores, threshold)
        assert torch.equal(ops.nms(rois, scores, threshold), expected)


def test_nms_of_more_boxes_than_a_cuda_slab(ops, torchvision):
    rois, scores = corners(4200, 60, torch.float32), torch.randperm(4200).float()
    assert torch.equal(ops.nms(rois, scores, 0.6), torchvision.ops.nms(rois, scores, 0.6))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", [*POOLING, "deform_conv2d"])
def test_half_precision_is_float32_rounded_once(ops, name, dtype):
    if name == "deform_conv2d":
        arguments = deform_arguments(random.Random(1), torch.float32)
    else:
        rois = boxes(200, 2, 1000, torch.float32)
        arguments = (torch.randn(2, 20, 12, 12), rois, 2, 0.012, *POOLING[name])

    def cast(values, dtype):
        return [v.to(dtype) if isinstance(v, torch.Tensor) and v.dim() != 2 else v for v in values]

    narrow = cast(arguments, dtype)
    expected = with_gradients(getattr(ops, name), *cast(narrow, torch.float32))
    assert_close(list(with_gradients(getattr(ops, name), *narrow)), cast(expected, dtype))


@pytest.mark.parametrize("name", ["RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool"])
def test_modules_take_a_list_of_boxes(torchvision, name):
    options = ((2, 3), 0.5, 2)[: 3 if "Align" in name else 2]
    ours, theirs = (getattr(library, name)(*options) for library in (opgen_vision, torchvision.ops))
    arguments = (torch.randn(3, 12, 8, 8).double(), [corners(count, 16) for count in (2, 0, 3)])
    assert_close(ours(*arguments), theirs(*arguments))
    assert repr(ours) == repr(theirs)


def test_deform_module_loads_torchvisions_state(torchvision):
    ours, theirs = (f.DeformConv2d(4, 6, (3, 2), groups=2) for f in (opgen_vision, torchvision.ops))
    ours.load_state_dict(theirs.state_dict())
    arguments = (torch.randn(1, 4, 5, 5), torch.randn(1, 12, 3, 4), torch.rand(1, 6, 3, 4))
    assert_close(ours(*arguments), theirs(*arguments))
