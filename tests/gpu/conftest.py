import pytest

from support.targets import ABIS, build_project


@pytest.fixture(scope="session")
def cuda_build(quick_build):
    return quick_build | {"OPGEN_CUDA": "on", "CXX": None}


@pytest.fixture(scope="session", params=ABIS)
def gpu_ops(request, tmp_path_factory, cuda_build):
    return build_project(request.param, "gpu", tmp_path_factory, cuda_build)
