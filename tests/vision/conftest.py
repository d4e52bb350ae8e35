from types import SimpleNamespace

import pytest
import torch
import yaml

import opgen_vision
from support.projects import ROOT, build_and_import, write

ISAS = ("portable", "avx2", "avx512")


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
    return SimpleNamespace(**vars(generated) | {"roi_pool": lambda *a: generated.roi_pool(*a)[0]})


@pytest.fixture(scope="session")
def cuda_on_host(tmp_path_factory, quick_build):
    return rebuilt(tmp_path_factory.mktemp("host"), "cuda_on_host", "CUDA", quick_build, [])


@pytest.fixture(scope="session")
def emulated_isas(tmp_path_factory, quick_build):
    flags = ["-DOPGEN_VISION_EMULATE_ISAS"]
    return rebuilt(tmp_path_factory.mktemp("isas"), "emulated_isas", "CPU", quick_build, flags)


class OnGpu:
    def __getattr__(self, name):
        def call(*arguments):
            moved = (a.cuda() if isinstance(a, torch.Tensor) else a for a in arguments)
            return getattr(opgen_vision, name)(*moved).cpu()

        return call


@pytest.fixture(params=[*ISAS, "cuda on host", pytest.param("cuda", marks=pytest.mark.gpu)])
def ops(request, monkeypatch):
    """Every implementation, taking and giving CPU tensors."""
    if request.param == "cuda":
        return OnGpu()
    if request.param == "cuda on host":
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
