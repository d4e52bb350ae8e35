// Kernels as an existing extension might have them, with signatures of their own. Each has a twin
// in zoo_kernels.py, for `abi: python`.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <array>
#include <tuple>

namespace kernels {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Ints = std::vector<int64_t>;
using Optional = const std::optional<Tensor>&;

Tensor mul(Tensor x, Tensor y, double a);
void two(const Tensor& x, Optional w, Optional b, Tensor& first, Tensor& second);
void fused_add_rms_norm(Tensor& x, Tensor& residual, Tensor& weight, double eps);
void add_(Tensor& x, const Tensor& y);
Tensor keywords(const Tensor& in, int64_t a, double b, int64_t c, bool on);
std::tuple<std::string, int64_t, double, bool, Ints> describe(
    Ints ints, std::optional<std::vector<double>> floats, std::array<bool, 2> flags,
    std::optional<std::string> text, const std::vector<std::optional<Tensor>>& tensors,
    ScalarType dtype, torch::headeronly::Layout, std::optional<torch::stable::Device> device,
    torch::headeronly::MemoryFormat format);
void sevens(Ints, std::optional<torch::stable::Device>, Tensor& result);
bool wait_for_flag(const Tensor& flag);
Ints ranks(Tensor w, Tensor z, Tensor y, Tensor x);
Tensor doubled_into(const Tensor& x, std::optional<Tensor> out);
void check_finite(const Tensor& x);
Tensor kept(const Tensor& x, bool is_borrowed);
Tensor huge(const Tensor& x);

inline void shaped(Tensor, Optional, int64_t, Ints, std::string, bool, Tensor&, Tensor&) {}
inline void idle(const Tensor&, Tensor&) {}
inline int64_t narrow(int n, std::optional<uint8_t> byte) {
  return n + byte.value_or(0);
}
template <class... Others>
Tensor same(const Tensor& x, const Others&...) {
  return x;
}
inline Tensor last(const std::vector<std::optional<Tensor>>& xs) {
  return *xs.back();
}

}  // namespace kernels
