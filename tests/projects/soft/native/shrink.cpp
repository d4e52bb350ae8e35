#include <ATen/core/Tensor.h>
#include <torch/csrc/utils/pybind.h>

at::Tensor shrink_cpu(at::Tensor x, float margin) {
  TORCH_CHECK(x.scalar_type() == at::kFloat && x.is_contiguous());
  at::Tensor result = x.new_empty(x.sizes());
  for (int64_t i = 0; i < x.numel(); ++i) {
    const float value = x.const_data_ptr<float>()[i];
    result.data_ptr<float>()[i] = value - std::clamp(value, -margin, margin);
  }
  return result;
}

void row_sums(const at::Tensor& x, at::Tensor& sums) {
  const auto rows = x.accessor<float, 2>();
  for (int64_t i = 0; i < rows.size(0); ++i) {
    float sum = 0;
    for (int64_t j = 0; j < rows.size(1); ++j) sum += rows[i][j];
    sums.accessor<float, 1>()[i] = sum;
  }
}

PYBIND11_MODULE(_C, m) {
  m.def("shrink", &shrink_cpu, "Move each value towards 0.", pybind11::arg("x"),
        pybind11::arg("margin") = 0.5);
  m.def("row_sums", &row_sums);
}
