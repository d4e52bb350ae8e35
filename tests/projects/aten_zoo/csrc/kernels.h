#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>

namespace kernels {

inline std::string describe(const at::Scalar& number, c10::complex<double> z,
                            const c10::List<std::optional<at::Tensor>>& tensors,
                            at::OptionalIntArrayRef ints, std::optional<at::Generator> generator) {
  return c10::str(number.type(), " ", z.imag(), " ", tensors.size(), " ", ints ? ints->back() : -1,
                  " ", generator ? generator->current_seed() : 0);
}

inline at::Tensor first_row(const at::Tensor& x) {
  return x.select(0, 0);
}

inline at::Tensor huge(const at::Tensor& x) {
  return x.new_empty({int64_t{1} << 58});
}

inline at::Tensor parity(const at::Tensor& x, const at::Scalar&) {
  return x;
}

template <class T, int N>
std::string typed(at::IntArrayRef size, std::optional<at::IntArrayRef> shape,
                  at::OptionalIntArrayRef none, const std::optional<at::Tensor>& tensor) {
  return c10::str(c10::CppTypeToScalarType<T>::value, N, size, *shape, !none && !tensor);
}

inline auto nested(const at::Tensor&) {
  return std::tuple(std::vector<std::vector<int>>{{1, 2}, {}, {3}},
                    std::vector<std::pair<float, int>>{{0.5f, 2}}, std::vector<char>{1, 0});
}

}  // namespace kernels
