"""The same work as one-op OpenVINO models."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

import opgen_vision
from benchmarks.workloads import Work

# Without this module, OpenVINO reports no usage over the network.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
ov: Any = importlib.import_module("openvino")
ops: Any = importlib.import_module("openvino.opset13")


def compiled(work: Work) -> Callable[[], object]:
    tensors, options = dict(work.tensors), work.options
    if work.op == "nms":
        tensors = {"boxes": tensors["boxes"][None], "scores": tensors["scores"][None, None]}
    elif work.op == "roi_align":
        boxes = tensors["boxes"]
        tensors |= {"boxes": boxes[:, 1:].contiguous(), "images": boxes[:, 0].int()}
    weight = tensors.pop("weight", None)
    arrays = [tensor.numpy() for tensor in tensors.values()]
    inputs = [ops.parameter(array.shape, array.dtype) for array in arrays]

    if work.op == "nms":
        most = ops.constant(arrays[0].shape[1], ov.Type.i64)
        threshold = ops.constant(options["iou_threshold"], ov.Type.f32)
        node = ops.non_max_suppression(*inputs, most, threshold)
    elif work.op == "roi_align":
        size, ratio, scale = (
            options[k] for k in ("output_size", "sampling_ratio", "spatial_scale")
        )
        node = ops.roi_align(*inputs, size, size, ratio, scale, "avg", "half_pixel_for_nn")
    elif work.op == "roi_pool":
        node = ops.roi_pooling(*inputs, [options["output_size"]] * 2, options["spatial_scale"])
    else:
        assert weight is not None
        ones = [1, 1]
        node = ops.deformable_convolution(
            *inputs[:2], ops.constant(weight.numpy()), ones, ones, ones, ones, inputs[2],
            bilinear_interpolation_pad=True,
        )  # fmt: skip
    config = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    model = ov.Core().compile_model(ov.Model([node.output(0)], inputs), "CPU", config)
    request = model.create_infer_request()

    def infer() -> Any:
        return request.infer(arrays, share_inputs=True, share_outputs=True)[0]

    theirs, ours = torch.from_numpy(infer()), work.forward(opgen_vision)()
    if work.op == "nms":
        theirs = theirs[theirs[:, 2] >= 0, 2]
    # Bin edges and ties may round the other way in a few places.
    if theirs.shape != ours.shape or theirs.isclose(ours, 1e-3, 1e-2).float().mean() < 0.95:
        raise RuntimeError(f"OpenVINO's {work.op} doesn't do the same work")
    return infer
