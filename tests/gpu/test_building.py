"""A new project, with a CUDA kernel as the docs write it."""

import pytest

from support.docs import project_with_the_cuda_launch
from support.projects import opgen, python_in

pytestmark = pytest.mark.gpu

ON_A_BUSY_STREAM = """
    import myops, torch
    x = torch.ones(1000, device="cuda")
    myops.scaled_add(x * 3, x)  # loading a kernel would synchronise
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert myops.scaled_add(x.fill_(5), x, 2).eq(15).all()
    """


@pytest.mark.parametrize("kernel_api", ["aten", "stable"])
def test_it_is_built_for_the_gpu_here_and_passes(tmp_path, cuda_build, kernel_api):
    project = project_with_the_cuda_launch(tmp_path, kernel_api)
    env = cuda_build | {"OPGEN_CUDA": "auto", "TORCH_CUDA_ARCH_LIST": None}
    assert "(the GPUs here)" in opgen("build", cwd=project, env=env)
    assert " 0 failed, 0 skipped" in opgen("test", cwd=project)
    python_in(project, ON_A_BUSY_STREAM)


def test_a_build_without_cuda_is_still_checked_on_the_cpu(tmp_path, quick_build):
    project = project_with_the_cuda_launch(tmp_path, "aten")
    opgen("build", cwd=project, env=quick_build)
    output = opgen("test", cwd=project)
    assert "skipped (built without CUDA): scaled_add" in output
    assert " 0 failed, 3 skipped" in output
