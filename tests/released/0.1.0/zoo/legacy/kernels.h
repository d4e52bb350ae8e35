// Kernels as an existing extension might have them, with signatures of their own.
#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>

namespace legacy {
at::Tensor mul(at::Tensor x, at::Tensor y, double a);
}

namespace kernels {

using at::Tensor;
using Optional = const std::optional<Tensor>&;

void two(const Tensor& x, Optional w, Optional b, Tensor& first, Tensor& second);
void fused_add_rms_norm(Tensor& x, Tensor& residual, Tensor& weight, double eps);
void add_(Tensor& x, const Tensor& y);
inline void shaped(Tensor, Optional, int64_t, std::vector<int64_t>, std::string, bool, Tensor&,
                   Tensor&) {}
Tensor keywords(const Tensor& in, int64_t a, double b, int64_t c, bool on);
std::tuple<std::string, int64_t, double, bool, std::vector<int64_t>> describe(
    at::IntArrayRef ints, std::optional<at::ArrayRef<double>> floats, std::array<bool, 2> flags,
    std::optional<std::string_view> text, const at::Scalar& number, c10::complex<double> z,
    const c10::List<std::optional<Tensor>>& tensors, at::ScalarType dtype, at::Layout layout,
    std::optional<at::Device> device, at::MemoryFormat format);
inline void sevens(at::IntArrayRef, std::optional<at::Device>, Tensor& result) {
  result.fill_(7);
}
inline Tensor first_row(const Tensor& x) {
  return x.select(0, 0);
}
inline void idle(const Tensor&, Tensor&) {}
inline Tensor same(const Tensor& x) {
  return x;
}
bool wait_for_flag(const Tensor& flag);

}  // namespace kernels
