"""What nvcc builds, with no GPU to run it."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest
from torch.utils.cpp_extension import include_paths

from support.docs import project_with_the_cuda_launch
from support.projects import opgen, python_in, run, write

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(
        os.environ.get("OPGEN_CUDA") != "on" and not shutil.which("nvcc"), reason="needs nvcc"
    ),
]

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


def test_a_template_is_instantiated_for_each_dtype_beside_another_project(tmp_path, quick_build):
    opgen("generate", "other.yaml", cwd=write(tmp_path, FILES))
    output = opgen("build", cwd=tmp_path, env=quick_build | {"OPGEN_CUDA": "on"})
    assert "native/gen/calls.cu" in output and "csrc/generated" not in output
    symbols = run("nm", "--demangle", *tmp_path.glob("python/templated/*.so"))
    assert "fill_kernel<c10::Half>" in symbols and "fill_kernel<float>" in symbols
    script = "import torch, templated; print(templated.fill(torch.ones(2)).tolist())"
    assert python_in(tmp_path, script).endswith("[9.0, 9.0]\n")


@pytest.mark.parametrize("kernel_api", ["aten", "stable"])
def test_the_launch_of_the_docs_links_and_registers(tmp_path, quick_build, kernel_api):
    project = project_with_the_cuda_launch(tmp_path, kernel_api)
    opgen("build", cwd=project, env=quick_build | {"OPGEN_CUDA": "on"})
    symbols = run("nm", "--demangle", *project.glob("python/myops/*.so"))
    assert "add<float>" in symbols and "add<double>" in symbols
    script = "import myops, torch; print(torch._C._dispatch_dump('myops::scaled_add'))"
    assert "\nCUDA: " in python_in(project, script)


def test_the_stable_launch_of_the_docs_compiles_without_opgens_flags(tmp_path):
    project = project_with_the_cuda_launch(tmp_path, "stable")
    nvcc = shutil.which("nvcc") or f"{os.environ['CUDA_HOME']}/bin/nvcc"
    includes = [f"-I{folder}" for folder in include_paths()]
    run(nvcc, "-std=c++20", *includes, "-c", "csrc/cuda/scaled_add.cu", "-o", "a.o", cwd=project)
    needed = run("nm", "--undefined-only", project / "a.o").split()
    assert {"aoti_torch_get_current_cuda_stream", "torch_c10_cuda_check_msg"} <= set(needed)


FOR_SEVERAL_GPUS = {
    "ops.yaml": """
        namespace: by_gpu
        kernel_api: stable
        abi: stable
        build:
          cuda_headers: [csrc/kernels.cuh]
          nvcc_flags: [-DOF_ALL]
        ops:
          - func: fill(Tensor! x) -> ()
            tensors:
              x: float32[N, D]
            dispatch:
              CUDA:
                - name: hopper
                  kernel: on_hopper<D>(x)
                  instances: {D: [64, 128]}
                  archs: [9.0a]
                  sources: [csrc/sm90/*.cu]
                  nvcc_flags: [-DOF_HOPPER]
                - name: blackwell
                  kernel: on_blackwell(x)
                  archs: [10.0a]
                  sources: [csrc/sm100/*.cu]
                - name: general
                  kernel: on_any(x)
                  when: capability() >= 75
        """,
    "csrc/kernels.cuh": """
        #include <torch/csrc/stable/tensor.h>
        template <int kWidth>
        __global__ void instance_kernel(float* x) { x[threadIdx.x] = kWidth; }
        void prepare_hopper();
        template <int kWidth>
        void on_hopper(torch::stable::Tensor x) {
          prepare_hopper();
          instance_kernel<kWidth><<<1, 1>>>(static_cast<float*>(x.data_ptr()));
        }
        void on_blackwell(torch::stable::Tensor x);
        void on_any(torch::stable::Tensor x);
        """,
    "csrc/sm90/prepare.cu": """
        #if !defined(OF_ALL) || !defined(OF_HOPPER)
        #error a flag is missing
        #endif
        __global__ void hopper_kernel() { asm volatile("wgmma.fence.sync.aligned;"); }
        void prepare_hopper() { hopper_kernel<<<1, 128>>>(); }
        """,
    "csrc/sm100/never.cu": "#error this build is for no such GPU\n",
    "csrc/general.cu": """
        #include <torch/csrc/stable/tensor.h>
        #if defined(OF_HOPPER) || !OPGEN_WITH_fill_hopper || OPGEN_WITH_fill_blackwell
        #error a macro is wrong
        #endif
        __global__ void general_kernel(float* x) { *x = 1; }
        void on_any(torch::stable::Tensor x) {
          general_kernel<<<1, 1>>>(static_cast<float*>(x.data_ptr()));
        }
        """,
}


def architectures_by_kernel(binary):
    triton = Path(importlib.util.find_spec("triton").origin).parent  # some toolkits lack the tool
    cuobjdump = shutil.which("cuobjdump") or triton / "backends/nvidia/bin/cuobjdump"
    found = {}
    for part in run(cuobjdump, "--dump-resource-usage", binary).split("arch = ")[1:]:
        for name in re.findall(r"Function _Z\d+([a-z]+_kernel(?:ILi\d+)?)", part):
            found.setdefault(name.replace("ILi", " "), set()).add(part.split()[0])
    return found


@pytest.mark.parametrize("builder", ["auto", "torch"])
def test_each_file_holds_only_its_own_architectures(tmp_path, builder):
    env = {"OPGEN_CUDA": "on", "TORCH_CUDA_ARCH_LIST": "8.0;9.0", "OPGEN_BUILDER": builder}
    output = opgen(
        "build", cwd=write(tmp_path, FOR_SEVERAL_GPUS), env=env | {"CXXFLAGS": "-O0 -Werror"}
    )
    assert "the kernel blackwell of by_gpu::fill is left out: this build is for no GPU" in output
    assert architectures_by_kernel(*tmp_path.glob("python/by_gpu/*.so")) == {
        "hopper_kernel": {"sm_90a"},
        "instance_kernel 64": {"sm_90a"},
        "instance_kernel 128": {"sm_90a"},
        "general_kernel": {"sm_80", "sm_90"},
    }
    script = "from by_gpu._generated._ops import FILL_CUDA_KERNELS as k; print(k.unbuilt)"
    assert python_in(tmp_path, script).endswith("{'blackwell'}\n")
