"""`opgen test` exports each op on its samples. These are the inputs that samples leave out."""

import random

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import opgen_vision
from support.docs import blocks
from support.vision import boxes, corners, deform_arguments

# `make gpu` collects this file on machines that may lack them.
onnxruntime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")


def exported(function, *example, **options):
    """A function that runs in ONNX Runtime at any size, and the model's operators."""

    class Model(torch.nn.Module):
        def forward(self, tensors):
            return function(*tensors)

    shapes = [[dict.fromkeys(range(tensor.dim()), Dim.AUTO) for tensor in example]]
    program = torch.onnx.export(
        Model().eval(), ([*example],), dynamic_shapes=shapes, verbose=False, **options
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*tensors):
        feeds = {one.name: t.numpy() for one, t in zip(session.get_inputs(), tensors, strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, feeds)]

    nodes = program.model_proto.graph.node
    assert {node.domain for node in nodes} == {""}
    return run, {node.op_type for node in nodes}


def test_suppression_with_ties_inverted_boxes_and_overlaps_on_the_threshold():
    def both(rois, scores, classes):
        return [
            result
            for threshold in (0.0, 0.2, 0.5, 2.0)
            for keep in (
                opgen_vision.nms(rois, scores, threshold),
                opgen_vision.batched_nms(rois, scores, classes, threshold),
            )
            for result in (keep, scores[keep].sort().values)  # which needs the true length
        ]

    def on_a_grid(count):
        first = torch.randint(-4, 4, (count, 2))
        rois = torch.cat([first, first + torch.randint(-1, 6, (count, 2))], dim=1).float()
        return rois, torch.randint(-9, 9, [count]).float(), torch.randint(-1, 3, [count]) * 10**10

    run, operators = exported(both, *on_a_grid(20))
    assert "NonMaxSuppression" in operators
    for count in (0, 1, 7, 20, 60, 300):
        arguments = on_a_grid(count)
        assert_close(run(*arguments), both(*arguments), rtol=0, atol=0)


def test_each_step_of_a_head_has_a_length_of_its_own():
    def head(rois, scores, classes):
        first = opgen_vision.nms(rois, scores, 0.6)
        # As long as the bound on `first`, so the runtime might hand it the same memory.
        ranks = (scores + first.sum()).argsort() + 1
        is_likely = scores > 0.2
        rois, scores, classes = rois[is_likely], scores[is_likely], classes[is_likely]
        second = opgen_vision.nms(rois, scores, 0.4)
        third = opgen_vision.batched_nms(rois[second], scores[second], classes[second], 0.1)
        return [ranks, *(torch.arange(keep.shape[0]) + keep for keep in (first, second, third))]

    def inputs(count):
        return corners(count, 30).float(), torch.randperm(count) / count, torch.randint(3, [count])

    run, _ = exported(head, *inputs(60))
    for count in (60, 60, 9, 200):
        arguments = inputs(count)
        assert_close(run(*arguments), head(*arguments))


def test_suppression_in_an_older_opset():
    def both(rois, scores, classes):
        batched = opgen_vision.batched_nms(rois, scores, classes, 0.3)
        return [opgen_vision.nms(rois, scores, 0.3), batched]

    def inputs(count):
        return corners(count, 9).float(), torch.rand(count), torch.randint(3, [count])

    run, _ = exported(both, *inputs(30), opset_version=17)
    for arguments in map(inputs, (0, 30, 50)):
        assert_close(run(*arguments), both(*arguments))


def test_nms_ranks_scores_that_are_equal_in_float32():
    def keep(rois, scores):
        return [opgen_vision.nms(rois, scores, 0.3)]

    arguments = (corners(30, 9), 1 + torch.randint(9, [30]).double() * 1e-12)
    run, _ = exported(keep, *arguments)
    assert_close(run(*arguments), keep(*arguments))


@pytest.mark.parametrize(
    ("name", "shapes", "rest", "needed"),
    [
        ("deform_conv2d", [(2, 2, 3, 3), (2, 2, 3, 3), (2, 2, 1, 1)], (), 19),
        ("roi_align", [(2, 2, 3, 3), (2, 5)], (2,), 16),
    ],
)
def test_an_opset_that_lacks_the_operator_is_refused(name, shapes, rest, needed):
    def function(*tensors):
        return [getattr(opgen_vision, name)(*tensors, *rest)]

    tensors = list(map(torch.rand, shapes))
    with pytest.raises(torch.onnx.OnnxExporterError, match=rf"::{name} .* needs opset {needed}"):
        exported(function, *tensors, opset_version=needed - 1)
    run, _ = exported(function, *tensors, opset_version=needed)
    assert_close(run(*tensors), function(*tensors))


def test_the_pages_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _, _, code in blocks("vision.md"):
        exec(code, {})
    assert (tmp_path / "head.onnx").exists()


def test_a_negative_threshold_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match="takes no iou_threshold of -1"):
        exported(lambda *a: opgen_vision.nms(*a, -1.0), corners(3, 9).float(), torch.rand(3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_pooling(dtype):
    def pooled(input, rois):
        return [
            opgen_vision.roi_align(input, rois, (2, 3), 0.5, 2, aligned=True),
            opgen_vision.roi_align(input, rois, 3, 0.3, aligned=True),
            opgen_vision.roi_align(input, [rois[:, 1:]], 3),
            opgen_vision.roi_pool(input, rois, (7, 3), 0.5),
        ]

    def inputs(images, size, count):
        rois = boxes(count, images, 30).float()
        rois[1::4, 1::2] = rois[1::4, 1::2].flip(1)  # inverted along x
        return torch.randn(images, 3, size, size + 2).to(dtype), rois

    run, operators = exported(pooled, *inputs(2, 9, 4))
    assert {"RoiAlign", "MaxRoiPool"} <= operators
    assert "ArgMax" not in operators
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}
    for sizes in ((2, 9, 4), (1, 20, 200), (3, 5, 1), (2, 6, 0)):
        arguments = inputs(*sizes)
        assert_close(run(*arguments), pooled(*arguments), **tolerance)


@pytest.mark.parametrize("seed", range(4))
def test_deform_conv2d(seed):
    arguments = deform_arguments(random.Random(seed), torch.float32)
    tensors = {i: a for i, a in enumerate(arguments) if isinstance(a, torch.Tensor)}

    def convolve(*given):
        replaced = dict(enumerate(arguments)) | dict(zip(tensors, given, strict=True))
        return [opgen_vision.deform_conv2d(*replaced.values())]

    run, operators = exported(convolve, *tensors.values())
    assert operators == {"DeformConv"}
    assert_close(run(*tensors.values()), convolve(*tensors.values()), rtol=1e-4, atol=1e-4)
