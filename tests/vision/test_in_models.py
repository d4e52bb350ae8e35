import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import opgen
import opgen_vision
from opgen_vision._testing import reference
from support.projects import ROOT, run
from support.vision import corners


def test_a_detector_head_compiles_whole_and_runs_under_autocast():
    def head(features, rois, scores):
        keep = opgen_vision.nms(rois, scores, 0.5)
        return opgen_vision.roi_align(features, [rois[keep]], 3, 0.5, aligned=True)

    arguments = (torch.randn(1, 4, 9, 9).bfloat16(), corners(20, 18).float(), torch.rand(20))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        result = torch.compile(head, fullgraph=True)(*arguments)
    assert_close(result, head(arguments[0].float(), *arguments[1:]).bfloat16())


def test_cuda_autocast_with_fake_tensors():
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            input = torch.empty(1, 2, 4, 4, dtype=torch.float16, device="cuda")
            rois = torch.empty(3, 5, dtype=torch.bfloat16, device="cuda")
            weight = torch.empty(2, 2, 1, 1, device="cuda")
            assert opgen_vision.roi_align(input, rois, 2).dtype == torch.float16
            assert opgen_vision.deform_conv2d(input, input, weight).dtype == torch.float16
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_dtensors_stay_sharded_over_boxes_channels_or_the_batch():
    script, path = ROOT / "tests/vision/on_ranks.py", {"PYTHONPATH": str(ROOT / "tests")}
    output = run(sys.executable, "-P", ROOT / "tests/support/ranks.py", script, 2, env=path)
    assert output.count("all splits stayed") == 2


def test_hessians_of_deform_conv2d_in_all_five_tensors():
    shapes = [(1, 2, 3, 3), (1, 8, 2, 2), (2, 1, 2, 2), (2,), (1, 4, 2, 2)]
    tensors = [torch.randn(shape, dtype=torch.float64) for shape in shapes]

    def loss(convolve):
        return lambda *t: convolve(*t[:4], [1, 1], [0, 0], [1, 1], t[4]).sin().sum()

    every = tuple(range(5))
    expected = torch.func.hessian(loss(reference.deform_conv2d), every)(*tensors)
    for outer in (torch.func.jacfwd, torch.func.jacrev):
        for inner in (torch.func.jacfwd, torch.func.jacrev):
            assert_close(
                outer(inner(loss(opgen_vision.deform_conv2d), every), every)(*tensors), expected
            )


def test_mask_rcnn_with_these_ops_in_place(torchvision, monkeypatch):
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=3, min_size=96, max_size=96, box_score_thresh=0.0,
        rpn_post_nms_top_n_test=30, box_batch_size_per_image=16, box_detections_per_img=8,
    )  # fmt: skip
    images = [torch.rand(3, 96, 96)]
    target = {
        "boxes": torch.tensor([[8.0, 10, 60, 70], [40, 30, 90, 80]]),
        "labels": torch.tensor([1, 2]),
        "masks": (torch.rand(2, 96, 96) > 0.5).byte(),
    }

    def losses():
        torch.manual_seed(0)
        return model.train()(images, [target])

    def detections():
        with torch.no_grad():
            return model.eval()(images)

    expected = losses(), detections()
    monkeypatch.setattr(torchvision.ops.boxes, "batched_nms", opgen_vision.batched_nms)
    for module in (torchvision.ops.poolers, torchvision.models.detection.roi_heads):
        monkeypatch.setattr(module, "roi_align", opgen_vision.roi_align)
    with torch.autograd.profiler.profile() as profile:
        actual = detections(), losses()
    assert_close(actual[::-1], expected, rtol=1e-4, atol=1e-4)
    assert len(actual[0][0]["boxes"]) > 0
    called = {event.name for event in profile.function_events if "vision::" in event.name}
    assert called == {"opgen_vision::batched_nms", "opgen_vision::roi_align"}

    weight = model.backbone.body.conv1.weight
    before = weight.detach().clone()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = sum(losses().values())
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert weight.isfinite().all()
    assert not torch.equal(weight, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_watch_allows_for_coordinates_in_a_wide_image(dtype):
    x, offset = torch.randn(1, 1, 3, 2000), torch.randn(1, 2, 3, 2000)
    offset[0, 1, 1, 1990] = -1e-5  # which float32 rounds onto the kink at a pixel
    x, offset, weight = (t.to(dtype).requires_grad_() for t in (x, offset, torch.ones(1, 1, 1, 1)))
    with opgen.watch(opgen_vision) as report:
        opgen_vision.deform_conv2d(x, offset, weight).sum().backward()
    op = report.ops["deform_conv2d"]
    assert (op.checked, op.gradients) == (1, 1), report
