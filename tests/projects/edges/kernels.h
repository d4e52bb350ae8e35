#pragma once

#include <torch/csrc/stable/ops.h>

#include <array>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

namespace kernels {

using torch::stable::Tensor;

float* data(const Tensor& tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

void bump(const std::vector<Tensor>& xs) {
  for (const Tensor& x : xs) {
    for (int64_t i = 0; i < x.numel(); ++i) data(x)[i] += 1;
  }
}

Tensor borrowed(const Tensor& x) {
  static float buffer[8];
  std::copy_n(data(x), x.numel(), buffer);
  return from_blob(buffer, x.sizes(), x.strides(), x.device(), x.scalar_type());
}

std::tuple<Tensor, Tensor> borrowed_twice(const Tensor& x) {
  return {borrowed(x), borrowed(x)};
}

Tensor call(const char* op, const Tensor& x) {
  std::array stack{torch::stable::detail::from(x)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(op, "", stack.data(), TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

Tensor negated(const Tensor& x, bool is_used) {
  const Tensor lazy = call("aten::_neg_view", clone(x));
  return is_used ? call("aten::trunc", lazy) : lazy;
}

std::tuple<Tensor, Tensor> arrived(const Tensor& x, const Tensor& on_host) {
  return {clone(x), clone(on_host)};
}

void exp(const Tensor& x, Tensor& out) {
  for (int64_t i = 0; i < x.numel(); ++i) data(out)[i] = std::exp(data(x)[i]);
}

void idle(const Tensor&, int64_t, Tensor&) {}

void maybe(const Tensor&, bool, Tensor& seen, const std::optional<Tensor>& extra) {
  *data(seen) = extra.has_value();
}

void numbers(const Tensor& x, int64_t n, double a, std::vector<int64_t> sizes, Tensor& out) {
  *data(out) = *data(x) + n + a;
  for (const int64_t size : sizes) *data(out) += size;
}

void ramp(int64_t n, std::optional<torch::stable::Device>, Tensor& out) {
  for (int64_t i = 0; i < n; ++i) data(out)[i] = i;
}

}  // namespace kernels
