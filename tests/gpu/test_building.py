"""A new project's CUDA kernel, written as extensions usually are."""

import pytest

from support.projects import opgen, replace_in

pytestmark = pytest.mark.gpu

KERNEL = """
#include <ATen/Dispatch.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "../generated/kernels/scaled_add.h"

namespace myops::cuda {

template <class T>
__global__ void add(const T* x, const T* y, T alpha, T* result) {
  result[blockIdx.x] = alpha * x[blockIdx.x] + y[blockIdx.x];
}

void scaled_add(const at::Tensor& x, const at::Tensor& y, double alpha, at::Tensor& result) {
  if (result.numel() == 0) return;
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scaled_add", [&] {
    add<scalar_t><<<result.numel(), 1, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.const_data_ptr<scalar_t>(), y.const_data_ptr<scalar_t>(), alpha,
        result.mutable_data_ptr<scalar_t>());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

}  // namespace myops::cuda
"""


@pytest.fixture
def project(tmp_path):
    opgen("init", "myops", cwd=tmp_path)
    folder = tmp_path / "myops"
    replace_in(folder / "ops.yaml", "dispatch: [CPU]", "dispatch: [CPU, CUDA]")
    opgen("generate", cwd=folder)
    (folder / "csrc/cuda/scaled_add.cu").write_text(KERNEL)
    return folder


def test_it_is_built_for_the_gpu_here_and_passes(project, cuda_build):
    env = cuda_build | {"OPGEN_CUDA": "auto", "TORCH_CUDA_ARCH_LIST": None}
    assert "(the GPUs here)" in opgen("build", cwd=project, env=env)
    assert " 0 failed, 0 skipped" in opgen("test", cwd=project)


def test_a_build_without_cuda_is_still_checked_on_the_cpu(project, quick_build):
    opgen("build", cwd=project, env=quick_build)
    output = opgen("test", cwd=project)
    assert "skipped (built without CUDA): scaled_add" in output
    assert " 0 failed, 1 skipped" in output
