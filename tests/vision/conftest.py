from types import SimpleNamespace

import pytest
import torch
import yaml

import opgen_vision
from support.projects import ROOT, build_and_import, write
from support.vision import ISAS, ORDERS


def rebuilt(folder, name, device, quick_build, flags):
    """The library under another name, with one device's C++ kernels serving the CPU."""
    spec = yaml.safe_load((ROOT / "ops.yaml").read_text())
    for op in spec["ops"]:
        dispatch = op.get("dispatch", {device: f"opgen_vision::{device.lower()}::"})
        if function := dispatch.get(device):
            op["dispatch"] = {
                "CPU": function + op["func"].partition("(")[0] * function.endswith(":")
            }
        op.pop("nondeterministic", None)
    # The stable target is the quicker to compile.
    spec |= {"namespace": name, "abi": "stable", "build": {"cxx_flags": flags}}
    sources = sorted(ROOT.glob("csrc/cuda/*.cu" if device == "CUDA" else "csrc/cpu/*.cpp"))
    files = {f"csrc/{source.stem}.cpp": f'#include "{source}"\n' for source in sources}
    write(folder, files | {"ops.yaml": yaml.safe_dump(spec)})
    generated = build_and_import(folder, name, quick_build)._generated

    def roi_pool(input, boxes, output_size, spatial_scale=1.0):
        arguments = (input, boxes, output_size, spatial_scale)
        if input.requires_grad:
            return generated.roi_pool(*arguments)[0]
        return generated._roi_pool_values(*arguments)

    return SimpleNamespace(**vars(generated) | {"roi_pool": roi_pool})


@pytest.fixture(scope="session")
def cuda_on_host(tmp_path_factory, quick_build):
    # The fortified longjmp refuses to change stacks.
    flags = [f"-I{ROOT}/tests/support/emulated_cuda", "-Wno-unknown-pragmas", "-U_FORTIFY_SOURCE"]
    flags.append("-DNDEBUG")  # which the kernels' asserts must survive
    library = torch.library.Library("aten", "IMPL")  # torch has this product only for CUDA
    library.impl("bmm.dtype", lambda a, b, dtype: a.to(dtype) @ b.to(dtype), "CPU")
    yield rebuilt(tmp_path_factory.mktemp("host"), "cuda_on_host", "CUDA", quick_build, flags)


@pytest.fixture(scope="session")
def emulated_isas(tmp_path_factory, quick_build):
    flags = ["-DOPGEN_VISION_EMULATE_ISAS"]
    return rebuilt(tmp_path_factory.mktemp("isas"), "emulated_isas", "CPU", quick_build, flags)


class OnGpu:
    device = "cuda"

    def __getattr__(self, name):
        def call(*arguments):
            moved = (a.cuda() if isinstance(a, torch.Tensor) else a for a in arguments)
            return getattr(opgen_vision, name)(*moved).cpu()

        return call


@pytest.fixture(params=[*ISAS, *ORDERS, pytest.param("cuda", marks=pytest.mark.gpu)])
def ops(request, monkeypatch):
    """Every implementation, taking and giving CPU tensors."""
    if request.param == "cuda":
        return OnGpu()
    if request.param in ORDERS:
        monkeypatch.setenv("EMULATED_CUDA_ORDER", request.param)
        return request.getfixturevalue("cuda_on_host")
    monkeypatch.setenv("OPGEN_VISION_ISA", request.param)
    try:
        opgen_vision.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    except RuntimeError as error:
        if "this processor lacks" not in str(error):
            raise
        return request.getfixturevalue("emulated_isas")
    return opgen_vision


@pytest.fixture
def is_cuda(request):
    return request.node.callspec.params["ops"] not in ISAS


@pytest.fixture(scope="session")
def torchvision():
    return pytest.importorskip("torchvision")
