// The zoo's C++ kernels again, on the stable API.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <tuple>

namespace kernels {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Ints = std::vector<int64_t>;

inline void add_(Tensor& x, const Tensor& y) {
  torch::stable::copy_(x, torch::stable::subtract(x, y, -1));
}
inline void shaped(Tensor, std::optional<Tensor>, int64_t, Ints, std::string, bool, Tensor&,
                   Tensor&) {}
inline void sevens(Ints, std::optional<torch::stable::Device>, Tensor& result) {
  torch::stable::fill_(result, 7);
}
inline void idle(const Tensor&, Tensor&) {}
inline Tensor same(const Tensor& x) {
  return x;
}

inline std::tuple<std::string, int64_t, double, bool, Ints> describe(
    Ints ints, std::optional<std::vector<double>> floats, std::array<bool, 2> flags,
    std::optional<std::string> text, const std::vector<std::optional<Tensor>>& tensors,
    ScalarType dtype, torch::headeronly::Layout, std::optional<torch::stable::Device> device,
    torch::headeronly::MemoryFormat format) {
  const bool is_last = format == torch::headeronly::MemoryFormat::ChannelsLast;
  const std::string seen = text.value_or("-") + " " + std::to_string(tensors.size()) + " " +
                           torch::headeronly::toString(dtype) + (device ? " on" : " -") +
                           (is_last ? " last" : " first");
  return {seen, ZOO_ANSWER, floats ? floats->back() : -1, flags[1], ints};
}

}  // namespace kernels

namespace legacy {
kernels::Tensor mul(kernels::Tensor x, kernels::Tensor y, double a);
}
