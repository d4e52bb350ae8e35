"""What torchvision's callers rely on, beyond the numbers."""

import inspect
import io
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import opgen_vision
from support.vision import POOLING, boxes, corners

MODULES = {
    "RoIAlign": ((2, 3), 0.5, 2),
    "RoIPool": ([2, 3], 1.0),
    "PSRoIAlign": (1, 0.5, -1),
    "PSRoIPool": ((3, 2), 0.5),
    "DeformConv2d": (6, 4, (3, 2), 1, 1, 1, 2),
}


def calls(name):
    """A function or module, and the arguments of some calls."""
    input = torch.randn(2, 6, 5, 5)
    rois = (boxes(3, 2, 9).float(), [corners(2, 9).float(), corners(1, 9).float()])
    offset, mask = torch.randn(2, 12, 5, 6), torch.rand(2, 6, 5, 6)
    callee = getattr(opgen_vision, name)
    if name == "DeformConv2d":
        return callee(*MODULES[name]), [(input, offset, None), (input, offset, mask)]
    if name in MODULES:
        return callee(*MODULES[name]), [(input, one) for one in rois]
    if name in POOLING:
        return callee, [(input, one, (2, 3), 0.5, *POOLING[name]) for one in rois]
    if name == "deform_conv2d":
        weight = torch.randn(4, 3, 3, 2)
        options = (None, (1, 1), [1, 1], (1, 1))
        return callee, [(input, offset, weight, *options, one) for one in (None, mask)]
    classes = [torch.randint(2, [30])] if name == "batched_nms" else []
    return callee, [(corners(30, 9).float(), torch.rand(30), *classes, 0.2)]


each_name = pytest.mark.parametrize("name", opgen_vision.__all__)
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")


@each_name
def test_the_parameters_are_torchvisions(torchvision, name):
    def parameters(library):
        found = inspect.signature(getattr(library, name)).parameters.values()
        return [(p.name, p.default[0] if type(p.default) is tuple else p.default) for p in found]

    assert parameters(opgen_vision) == parameters(torchvision.ops)


@needs_torchscript
@each_name
def test_it_scripts_and_the_script_can_be_saved(name):
    callee, all_arguments = calls(name)
    torch.jit.save(torch.jit.script(callee), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    for arguments in all_arguments:
        assert_close(loaded(*arguments), callee(*arguments))


@needs_torchscript
def test_a_script_may_give_a_size_as_a_number_or_a_pair():
    def head(input: torch.Tensor, rois: list[torch.Tensor]):
        pooled = opgen_vision.roi_align(input, rois, 3, aligned=True)
        return pooled, opgen_vision.roi_pool(input, rois, output_size=(2, 1))

    arguments = (torch.randn(1, 2, 5, 5), [corners(2, 5).float()])
    assert_close(torch.jit.script(head)(*arguments), head(*arguments))
    whole_scale = opgen_vision.RoIPool(2, 1)
    assert_close(torch.jit.script(whole_scale)(*arguments), whole_scale(*arguments))


@each_name
def test_one_fx_graph_serves_each_call(name):
    callee, all_arguments = calls(name)
    graph = torch.fx.symbolic_trace(callee)
    for arguments in all_arguments:
        assert_close(graph(*arguments), callee(*arguments))


@pytest.mark.parametrize("name", POOLING)
@pytest.mark.parametrize("tracer", ["fx", pytest.param("jit", marks=needs_torchscript)])
def test_a_list_that_is_built_inside_a_trace(name, tracer):
    def head(input, rois):
        return getattr(opgen_vision, name)(input, [rois, rois + 1], 1)

    input, rois = torch.randn(2, 3, 5, 5), corners(4, 5).float()
    if tracer == "fx":
        program = torch.fx.symbolic_trace(head)
    else:
        with warnings.catch_warnings(action="error", category=torch.jit.TracerWarning):
            program = torch.jit.trace(head, (input, rois[:2]))
    assert_close(program(input, rois), head(input, rois))


@pytest.mark.parametrize("name", MODULES)
def test_a_feature_extractor(name):
    class Model(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, input, other):
            return self.layer(input, other).relu()

    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    layer, all_arguments = calls(name)
    extractor = extraction.create_feature_extractor(Model(layer), ["layer"])
    for input, other, *_ in all_arguments:
        expected = {"layer": layer(input, other)}
        assert_close(extractor(input, other), expected)
        if HAS_TORCHSCRIPT and torch.is_tensor(other):
            assert_close(torch.jit.script(extractor)(input, other), expected)
    weights = 2 if name == "DeformConv2d" else 0
    assert len(extraction.get_graph_node_names(Model(layer))[0]) == 4 + weights


def test_tracer_kwargs_give_torchvisions_node_names(torchvision):
    extraction = pytest.importorskip("torchvision.models.feature_extraction")

    def model(ops):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = ops.DeformConv2d(2, 2, 1)

            def forward(self, input, rois, scores):
                return self.layer(input, input), ops.nms(rois, scores, 0.5)

        return Model()

    def options():  # torchvision writes to them
        return {"autowrap_modules": (opgen_vision,), "leaf_modules": [opgen_vision.DeformConv2d]}

    names = extraction.get_graph_node_names(model(opgen_vision), options())
    assert names == extraction.get_graph_node_names(model(torchvision.ops))
    extractor = extraction.create_feature_extractor(
        model(opgen_vision), ["nms"], tracer_kwargs=options()
    )
    rois, scores = corners(9, 9).float(), torch.rand(9)
    program = torch.jit.script(extractor) if HAS_TORCHSCRIPT else extractor
    found = program(torch.ones(1, 2, 3, 3), rois, scores)
    assert_close(found, {"nms": opgen_vision.nms(rois, scores, 0.5)})


@pytest.mark.parametrize("options", [{}, {"padding": 1, "dilation": 2, "groups": 2, "bias": False}])
def test_a_new_deform_module_is_torchvisions(torchvision, options):
    def made(library):
        torch.manual_seed(0)
        return library.DeformConv2d(4, 6, 3, **options)

    ours, theirs = made(opgen_vision), made(torchvision.ops)
    assert repr(ours) == repr(theirs)
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", POOLING)
@pytest.mark.parametrize(
    "rois", [torch.ones(2, 4), torch.ones(5), [torch.ones(2, 5)], [[0, 0, 1, 1]], None]
)
@pytest.mark.parametrize("caught", [AssertionError, RuntimeError, ValueError])
def test_boxes_of_a_wrong_shape(name, rois, caught):
    with pytest.raises(caught, match=rf"^opgen_vision::{name}: .*Tensor\[K, 5\].*Tensor\[L, 4\]"):
        getattr(opgen_vision, name)(torch.ones(1, 1, 3, 3), rois, 1)


@pytest.mark.parametrize(
    ("offsets", "masks", "message"),
    [
        (2, 1, "the shape of the offset"),
        (8, 3, r"mask.shape\[1\] is not valid"),
        (8, 4, "weight.dtype == input.dtype"),
    ],
)
def test_deform_conv2d_tells_of_shapes_before_dtypes(offsets, masks, message):
    input, offset, mask = (torch.ones(1, n, s, s) for n, s in ((2, 3), (offsets, 2), (masks, 2)))
    with pytest.raises(RuntimeError, match=message):
        opgen_vision.deform_conv2d(input, offset, torch.ones(2, 2, 2, 2).double(), mask=mask)


@pytest.mark.parametrize("rois", [torch.ones(0).long(), torch.ones(0), torch.ones(0, 4)])
def test_batched_nms_of_no_boxes_needs_nothing_else(rois):
    function, empty = opgen_vision.batched_nms, torch.ones(0)
    for program in (function, torch.fx.symbolic_trace(function)):
        assert_close(program(rois, None, None, None), empty.long())
    program = torch.jit.script(function) if HAS_TORCHSCRIPT else function
    for scores in (empty, empty.long(), empty[:, None]):
        assert_close(program(rois, scores, empty, 0.5), empty.long())


def test_batched_nms_compiles_whole_on_a_count_that_depends_on_data():
    def head(rois, scores):
        keep = (scores > 0.5).nonzero()[:, 0]
        return opgen_vision.batched_nms(rois[keep], scores[keep], keep % 2, 0.2)

    compiled = torch.compile(head, backend="aot_eager", fullgraph=True)
    for scores in (torch.rand(20), torch.zeros(20)):
        rois = corners(20, 9).float()
        assert_close(compiled(rois, scores), head(rois, scores))


@pytest.mark.parametrize("learned", [(), (0,), (1,), (0, 1)])
def test_deform_conv2d_has_the_flops_of_a_plain_convolution(learned):
    tensors = [torch.randn(2, 6, 7, 7), torch.randn(4, 6, 3, 2)]
    input, weight = (tensor.requires_grad_(i in learned) for i, tensor in enumerate(tensors))

    def flops(convolve):
        with FlopCounterMode(display=False) as counter:
            output = convolve()
            if learned:
                output.sum().backward()
        return counter.get_total_flops()

    offset = torch.zeros(2, 12, 5, 6)
    expected = flops(lambda: torch.conv2d(input, weight))
    assert flops(lambda: opgen_vision.deform_conv2d(input, offset, weight)) == expected > 0
