"""A CUDA kernel's template, in a project that shares its folder with another."""

import os
import shutil

import pytest

from support.projects import opgen, python_in, run, write

FILES = {
    "ops.yaml": """
        namespace: templated
        kernel_api: stable
        abi: stable
        generated_dir: native/gen
        build:
          headers: [native/cpu.h, native/fill.cuh]
          cuda_defines: [VALUE=7]
        ops:
          - func: fill(Tensor x) -> Tensor out
            structured: true
            dispatch:
              CPU: fill_on_host(out, N)
              CUDA: launch<T, 64>(out, N)
            dtypes: [float16, float32]
            tensors:
              x, out: T[N]
        """,
    "other.yaml": """
        namespace: other
        ops:
          - func: g(Tensor x) -> Tensor
            dispatch: {CPU: never_defined}
        """,
    "native/cpu.h": """
        #include <torch/csrc/stable/ops.h>
        inline void fill_on_host(torch::stable::Tensor out, int n) { fill_(out, n + VALUE); }
        """,
    "native/fill.cuh": """
        #include <cusparse.h>  // as ATen/cuda/CUDAContext.h does
        template <class T>
        __global__ void fill_kernel(T* out, int count) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < count) out[i] = static_cast<float>(count + VALUE);
        }
        template <class T, int kThreads>
        void launch(torch::stable::Tensor out, int count) {
          fill_kernel<<<count / kThreads + 1, kThreads>>>(static_cast<T*>(out.data_ptr()), count);
        }
        """,
}


@pytest.mark.skipif(
    os.environ.get("OPGEN_CUDA") != "on" and not shutil.which("nvcc"), reason="needs nvcc"
)
def test_nvcc_instantiates_it_for_each_dtype(tmp_path, quick_build):
    opgen("generate", "other.yaml", cwd=write(tmp_path, FILES))
    output = opgen("build", cwd=tmp_path, env=quick_build | {"OPGEN_CUDA": "on"})
    assert "native/gen/calls.cu" in output and "csrc/generated" not in output
    symbols = run("nm", "--demangle", *tmp_path.glob("python/templated/*.so"))
    assert "fill_kernel<c10::Half>" in symbols and "fill_kernel<float>" in symbols
    script = "import torch, templated; print(templated.fill(torch.ones(2)).tolist())"
    assert python_in(tmp_path, script).endswith("[9.0, 9.0]\n")
