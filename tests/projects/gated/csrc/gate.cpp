#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace gated {

at::Tensor gate_cpu(const at::Tensor& input) {
  const at::Tensor x = input.contiguous();
  std::vector<int64_t> sizes = x.sizes().vec();
  const int64_t width = sizes.back() /= 2;
  at::Tensor result = x.new_empty(sizes);
  for (int64_t i = 0; i < result.numel(); ++i) {
    const float* pair = x.const_data_ptr<float>() + i / width * 2 * width + i % width;
    result.data_ptr<float>()[i] = pair[0] * pair[width];
  }
  return result;
}

at::Tensor scaled_square(const at::Tensor& x, double scale) {
  return x.mul(x).mul(scale);
}

}  // namespace gated

TORCH_LIBRARY(gated, m) {
  m.def("gate(Tensor x) -> Tensor");
  m.def("square", &gated::scaled_square);
}

TORCH_LIBRARY_IMPL(gated, CPU, m) {
  m.impl("gate", &gated::gate_cpu);
}
