#include "kernels.h"

kernels::Tensor legacy::mul(kernels::Tensor x, kernels::Tensor y, double a) {
  STD_TORCH_CHECK(x.is_contiguous() && y.is_contiguous() && x.numel() == y.numel(), "not laid out");
  const kernels::Tensor result = torch::stable::empty_like(x);
  const auto run = [&]<class T>(T* products) {
    for (int64_t i = 0; i < x.numel(); ++i) {
      products[i] = x.const_data_ptr<T>()[i] * y.const_data_ptr<T>()[i] * T(a);
    }
  };
  if (x.scalar_type() == kernels::ScalarType::Double) {
    run(result.mutable_data_ptr<double>());
  } else {
    run(result.mutable_data_ptr<float>());
  }
  return result;
}
