#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/macros.h>
#include <torch/csrc/stable/ops.h>

#include "generated/kernels/huge.h"
#include "generated/kernels/mul.h"
#include "generated/kernels/scale_.h"
#include "generated/kernels/sevens.h"

namespace kernels {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

namespace {

// out = a * x * y, where a null pointer stands for ones.
template <class T>
__global__ void product(T* out, const T* x, const T* y, T a, int64_t count) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) out[i] = a * (x ? x[i] : 1) * (y ? y[i] : 1);
}

template <class T>
void launch(Tensor& out, const Tensor* x, const Tensor* y, T a) {
  if (out.numel() == 0) return;
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(out.get_device_index(), &stream));
  product<T><<<out.numel() / 256 + 1, 256, 0, static_cast<cudaStream_t>(stream)>>>(
      out.mutable_data_ptr<T>(), x ? x->const_data_ptr<T>() : nullptr,
      y ? y->const_data_ptr<T>() : nullptr, a, out.numel());
  STD_CUDA_KERNEL_LAUNCH_CHECK();
}

void multiply(Tensor& out, const Tensor* x, const Tensor* y, double a) {
  out.scalar_type() == ScalarType::Double ? launch(out, x, y, a) : launch(out, x, y, float(a));
}

}  // namespace

void mul(const Tensor& x, const Tensor& y, double a, Tensor& result) {
  multiply(result, &x, &y, a);
}

void scale_(Tensor& x, double a) {
  multiply(x, &x, nullptr, a);
}

void sevens(torch::headeronly::IntHeaderOnlyArrayRef, std::optional<torch::stable::Device>,
            Tensor& result) {
  multiply(result, nullptr, nullptr, 7);
}

Tensor huge(const Tensor& x) {
  return torch::stable::new_empty(x, {int64_t{1} << 45});
}

}  // namespace kernels
