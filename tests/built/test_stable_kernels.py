"""What opgen makes of torch's stable interface, which has no exact fill and no error classes."""

import pytest
import torch

from support.projects import write
from support.targets import build_for

FILES = {
    "ops.yaml": """
        namespace: shims
        kernel_api: stable
        build:
          headers: [kernels.h]
        ops:
          - func: filled(Tensor x, int value) -> Tensor out
            structured: true
            dispatch:
              CPU: kernels::nothing(out)
            tensors:
              x: T[N]
              out: full(T[N], value)
          - func: planned(Tensor x, int n) -> Tensor out
            structured: true
            dispatch:
              CPU: kernels::nothing(out)
            tensors:
              x: T[N]
              out: T[n]
          - func: scratch(Tensor x, int n) -> Tensor
            dispatch: {CPU: kernels::scratch}
          - func: relay(Tensor x) -> Tensor
            dispatch: {CPU: kernels::relay}
          - func: refuse(Tensor x) -> Tensor
            dispatch: {CPU: kernels::refuse}
        """,
    "kernels.h": """
        #include <torch/csrc/stable/ops.h>

        namespace kernels {
        using torch::stable::Tensor;

        inline void nothing(Tensor) {}
        inline Tensor scratch(const Tensor& x, int64_t n) { return new_empty(x, {n}); }
        inline Tensor refuse(const Tensor&) { throw std::runtime_error("refused"); }

        inline Tensor relay(const Tensor& x) {
          StableIValue stack[] = {torch::stable::detail::from(x)};
          TORCH_ERROR_CODE_CHECK(
              torch_call_dispatcher("full_gpu::allocate", "", stack, TORCH_ABI_VERSION));
          return torch::stable::detail::to<Tensor>(stack[0]);
        }
        }  // namespace kernels
        """,
}
TOO_MANY, OVERFLOWING = 1 << 58, 1 << 62  # numbers of float32s

needs_reasons = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="this torch doesn't say why a stable call failed"
)


@pytest.fixture(scope="module", params=["native", "stable"])
def shims(request, tmp_path_factory, quick_build):
    folder = write(tmp_path_factory.mktemp(request.param), FILES)
    return build_for(request.param, folder, "shims", quick_build)


def class_of_error(function, *arguments):
    with pytest.raises(RuntimeError) as caught:
        function(*arguments)
    return caught.type


@pytest.mark.parametrize("value", [-1, 2**53 + 1, -(2**63)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_an_integer_is_filled_in_exactly_and_not_copied(shims, dtype, value):
    x = torch.empty(3, dtype=dtype)
    with torch.autograd.profiler.profile() as profile:
        result = shims.filled(x, value)
    assert result.tolist() == x.fill_(value).tolist()
    # A GPU's fill takes its number as an argument, where a copy would wait for the host.
    (call,) = (event for event in profile.function_events if event.name.endswith("::filled"))
    steps = [event.name for event in call.cpu_children]
    assert "aten::fill_" in steps and "aten::copy_" not in steps


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.int8])
def test_a_narrow_integer_is_filled_as_torch_does(shims, dtype):
    x = torch.empty(3, dtype=dtype)
    assert shims.filled(x, -1).tolist() == x.fill_(-1).tolist()
    assert class_of_error(shims.filled, x, -(2**40)) is class_of_error(x.fill_, -(2**40))


def test_a_result_is_out_of_memory_only_if_its_size_is_possible(shims):
    assert class_of_error(shims.planned, torch.ones(1), TOO_MANY) is torch.OutOfMemoryError
    assert class_of_error(shims.planned, torch.ones(1), OVERFLOWING) is RuntimeError


def test_so_is_the_copy_of_an_argument(shims):
    x = torch.ones(1)
    assert class_of_error(shims.planned, x.expand(TOO_MANY), 1) is torch.OutOfMemoryError
    assert class_of_error(shims.planned, x.expand(OVERFLOWING), 1) is RuntimeError


@needs_reasons
def test_memory_that_runs_out_inside_a_kernel(shims):
    x = torch.ones(1)
    assert class_of_error(shims.scratch, x, TOO_MANY) is torch.OutOfMemoryError
    assert class_of_error(shims.refuse, x) is RuntimeError  # torch still holds the last reason
    assert class_of_error(shims.scratch, x, OVERFLOWING) is RuntimeError


@needs_reasons
def test_a_gpus_error_keeps_its_class_through_a_kernel(shims):
    def allocate(x):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    library = torch.library.Library("full_gpu", "FRAGMENT")
    library.define("allocate(Tensor x) -> Tensor")
    library.impl("allocate", allocate, "CPU")
    try:
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 2\.00 GiB"):
            shims.relay(torch.ones(1))
    finally:
        library._destroy()
