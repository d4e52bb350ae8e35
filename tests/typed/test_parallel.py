import dataclasses
import importlib
import sys

import pytest
import torch
from torch.testing import assert_close

from opgen import parallel
from support.projects import run, torchrun, write

TWO_CPUS = [-1, -1]


@dataclasses.dataclass(frozen=True)
class Batch:
    poses: torch.Tensor
    extras: dict
    name: str = "train"


def test_a_dataclass_of_foreign_subclasses_splits_and_rejoins(pypose):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    boxes = tv_tensors.BoundingBoxes(torch.rand(4, 4), format="XYWH", canvas_size=(5, 6))
    batch = Batch(pypose.randn_SE3(4, requires_grad=True), {"boxes": [boxes]})
    parts = parallel.scatter(batch, TWO_CPUS)
    joined = parallel.gather(parts, "cpu")
    for found, count in ((parts[0], 2), (parts[1], 2), (joined, 4)):
        (its_boxes,) = found.extras["boxes"]
        assert (len(found.poses), found.poses.ltype, found.name) == (
            count,
            pypose.SE3_type,
            "train",
        )
        assert (type(its_boxes), its_boxes.format, its_boxes.canvas_size) == (
            type(boxes),
            boxes.format,
            (5, 6),
        )
    assert_close(joined.extras["boxes"][0], boxes)
    assert torch.autograd.grad(joined.poses.tensor().sum(), batch.poses)[0].eq(1).all()


def test_cplx_splits_once_it_is_registered():
    cplx = pytest.importorskip("cplxmodule").Cplx
    z = cplx(torch.randn(4), torch.randn(4))
    assert parallel.scatter(z, TWO_CPUS)[0] is z
    torch.utils._pytree.register_pytree_node(
        cplx, lambda z: ([z.real, z.imag], None), lambda parts, _: cplx(*parts)
    )
    parts = parallel.scatter(z, TWO_CPUS)
    assert_close(parts[1].imag, z.imag[2:])
    assert_close(parallel.gather(parts, "cpu").real, z.real)


def test_what_cannot_be_split_or_joined_raises(shapes):
    a, b = (shapes.Boxes(torch.ones(2, 4), canvas=(n, n)) for n in (1, 2))
    with pytest.raises(ValueError, match="differ in class or attributes"):
        parallel.gather([a, b], "cpu")
    with pytest.raises(ValueError, match="dim 0 is not a batch dim"):
        parallel.scatter(a[0], TWO_CPUS)


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_scatter_and_gather_across_fake_gpus():
    with torch._subclasses.FakeTensorMode():
        parts = parallel.scatter(Batch(torch.ones(4, device="cuda:0"), {}), [0, 1])
        assert [str(part.poses.device) for part in parts] == ["cuda:0", "cuda:1"]
        assert parallel.gather(parts, 1).poses.device == torch.device("cuda:1")


def test_data_parallel_keeps_types_in_inputs_parameters_and_outputs(lie, monkeypatch):
    class Turn(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step = torch.nn.Parameter(lie.so3(torch.randn(3)))

        def forward(self, batch, *, start):
            return Batch(self.step.exp() @ batch.poses @ start, {})

    model, poses = Turn(), lie.so3(torch.randn(6, 3)).exp()
    wrapped = lie.parallel.DataParallel(model)
    # torch's replicate runs, but its copies to each GPU are plain copies on the CPU.
    replicate = importlib.import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(replicate, "_get_device_index", lambda device, *_: device)
    monkeypatch.setattr(
        replicate,
        "_broadcast_coalesced_reshape",
        lambda tensors, devices, *_, **__: [[t * 1 for t in tensors] for _ in devices],
    )
    model.cpu()
    vars(wrapped).update(device_ids=TWO_CPUS, output_device="cpu", dim=0)
    wrapped.src_device_obj = torch.device("cpu")
    wrapped.parallel_apply = lambda *lists: [m(*a, **k) for m, a, k in zip(*lists, strict=True)]
    results = [module(Batch(poses, {}), start=poses).poses for module in (wrapped, model)]
    assert type(results[0]) is lie.SO3
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.sum(), model.step) for result in results))


TRAIN = """
    import os, sys
    import torch
    import lie

    class Turn(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step = torch.nn.Parameter(lie.so3(torch.tensor([0.1, 0.2, 0.3])))

        def forward(self, points):
            return self.step.exp().act(points)

    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if size > 1:
        torch.distributed.init_process_group("gloo")
    model = lie.parallel.auto_model(inner := Turn())
    assert type(model).__name__ == ("DistributedDataParallel" if size > 1 else "Turn")
    torch.manual_seed(0)
    points = torch.randn(8, 3).chunk(size)[rank]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        (model(points) - points.roll(1, 1)).square().mean().backward()
        optimizer.step()
    torch.save(inner.step, f"{size}-{rank}.pt")
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    """


def test_two_gloo_processes_end_with_the_weights_of_one(lie, lie_folder, tmp_path):
    write(tmp_path, {"train.py": TRAIN})
    env = {"PYTHONPATH": str(lie_folder / "python"), "CUDA_VISIBLE_DEVICES": ""}
    run(sys.executable, "train.py", cwd=tmp_path, env=env)
    torchrun(tmp_path, "train.py", env)
    alone, *shared = (torch.load(tmp_path / f"{name}.pt") for name in ("1-0", "2-0", "2-1"))
    assert type(shared[0]) is lie.so3
    assert_close(shared, [alone, alone])
    assert (alone - torch.tensor([0.1, 0.2, 0.3])).abs().min() > 0.1
