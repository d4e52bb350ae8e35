import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close

from support.projects import ROOT, python_in

METADATA = {"format": "xywh", "canvas": (8, 9)}


@pytest.fixture
def boxes(shapes):
    return shapes.Boxes(torch.arange(24.0).view(2, 3, 4), format="xywh", canvas=[8, 9])


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


KEEPS = {
    "to": lambda x: x.to(torch.float64),
    "clone": torch.clone,
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
    "index": lambda x: x[1],
    "two indices": lambda x: x[:, [2, 0]],
    "mask": lambda x: x[torch.tensor([[True, False, True]] * 2)],
    "new dim": lambda x: x[..., None, :],
    "iterate": lambda x: next(iter(x)),
    "cat": lambda x: torch.cat([x, x], dim=-2),
    "stack": lambda x: torch.stack([x, x], 2),
    "split": lambda x: x.split(1, 1)[0],
    "reshape": lambda x: x.reshape(-1, 4),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "load": saved_and_loaded,
    "deepcopy": copy.deepcopy,
    "parameter": lambda x: saved_and_loaded(copy.deepcopy(torch.nn.Parameter(x))),
}
DROPS = {
    "arithmetic": lambda x: x * 2,
    "last index": lambda x: x[..., 0],
    "reorder": lambda x: x[:, :, [3, 2, 1, 0]],
    "whole mask": lambda x: x[torch.ones(2, 3, 4, dtype=torch.bool)],
    "trailing new dim": lambda x: x[..., None],
    "cat last": lambda x: torch.cat([x, x], -1),
    "stack last": lambda x: torch.stack([x] * 4, -1),
    "cat with plain": lambda x: torch.cat([x, torch.ones(1, 3, 4)]),
    "flatten": lambda x: x.flatten(),
    "bits": lambda x: x.view(torch.int32),
    "plain to typed": lambda x: torch.ones(4, dtype=torch.float64).to(x),
}


@pytest.mark.parametrize("name", KEEPS)
def test_type_and_metadata_survive(boxes, name):
    result = KEEPS[name](boxes)
    assert (type(result), result.metadata) == (type(boxes), METADATA)
    assert torch.equal(result.plain(), KEEPS[name](boxes.plain()))


@pytest.mark.parametrize("name", DROPS)
def test_what_breaks_the_meaning_is_plain(boxes, name):
    assert type(DROPS[name](boxes)) is torch.Tensor


def test_a_file_saved_by_an_earlier_release_loads(shapes):
    loaded = torch.load(ROOT / "tests/golden/boxes-0.1.pt", weights_only=True)
    assert (type(loaded), loaded.metadata, loaded.tolist()) == (
        shapes.Boxes,
        METADATA,
        [1, 2, 3, 4],
    )


def test_mixing_metadata_is_an_error(shapes, boxes):
    other = shapes.Boxes(boxes.plain(), canvas=(8, 9))
    for mix in (torch.add, lambda a, b: torch.cat([a, b]), lambda a, b: a.hull([b])):
        with pytest.raises(ValueError, match="can't mix format='xywh' with format='xyxy'"):
            mix(boxes, other)


def test_wrappers_check_and_tag(shapes, boxes):
    hull, total = boxes.hull([torch.ones(4)])
    assert (type(hull), hull.metadata, type(total)) == (shapes.Boxes, METADATA, torch.Tensor)
    corners = shapes.corners(boxes)
    assert (type(corners), corners.metadata) == (shapes.Points, {"canvas": (8, 9)})
    with pytest.raises(TypeError, match="boxes must be Boxes or a plain tensor, but got Points"):
        shapes.corners(corners)
    with pytest.raises(ValueError, match=r"must have the shape \[..., 4\], but got \[3\]"):
        shapes.corners(torch.ones(3))
    with pytest.raises(TypeError, match="Points needs `canvas`"):
        shapes.corners(torch.ones(4))


def test_data_loader_workers(boxes):
    (batch,) = torch.utils.data.DataLoader(list(boxes), batch_size=2, num_workers=1)
    assert (type(batch), batch.metadata) == (type(boxes), METADATA)
    assert torch.equal(batch, boxes)


def test_a_parameter_trains_and_moves(boxes):
    model = torch.nn.ParameterDict({"boxes": torch.nn.Parameter(boxes.clone())}).double()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    model["boxes"].hull([])[1].backward()
    optimizer.step()
    for tensor in (model["boxes"], model.state_dict()["boxes"]):
        assert (type(tensor), tensor.metadata) == (type(boxes), METADATA)
        assert_close(tensor.plain(), boxes.plain().double() - 0.5)


@pytest.mark.parametrize("swaps", [False, True])
def test_a_parameter_survives_being_replaced(shapes, boxes, swaps):
    class Model(torch.nn.Module):
        def __init__(self, device="cpu"):
            super().__init__()
            self.boxes = torch.nn.Parameter(boxes.clone().to(device))

    torch.__future__.set_swap_module_params_on_conversion(swaps)
    try:
        models = [Model("meta").to_empty(device="cpu"), torch.nn.utils.skip_init(Model), Model()]
        for model in models:
            model.load_state_dict({"boxes": boxes.plain()})
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    for model in models:
        assert isinstance(model.boxes, torch.nn.Parameter)
        assert (type(model.boxes), model.boxes.metadata) == (type(boxes), METADATA)
        assert torch.equal(model.boxes, boxes)


def test_compile_in_another_thread(lie, lie_folder):
    # In a process of its own: once such a thread has ended, torch 2.11 crashes on fake tensors.
    script = """
        import concurrent.futures, lie, torch
        rotation = lie.SO3(torch.tensor([0.0, 0.5, 0.0, 0.75], requires_grad=True))
        function = torch.compile(lambda q: lie.inverse(q), fullgraph=True, backend="aot_eager")
        print(concurrent.futures.ThreadPoolExecutor().submit(function, rotation).result().tolist())
        """
    assert python_in(lie_folder, script).endswith("[-0.0, -0.5, -0.0, 0.75]\n")


def test_compile(boxes):
    def function(x):
        return torch.cat([x[:1], x.clone()]).hull([x[0]])[0]

    boxes = boxes.detach().requires_grad_()
    result = torch.compile(function, fullgraph=True)(boxes)
    assert (type(result), result.metadata) == (type(boxes), METADATA)
    assert_close(*(torch.autograd.grad(y.sum(), boxes) for y in (result, function(boxes))))
