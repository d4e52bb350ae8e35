// What the kernels of both devices need from torch's stable API.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/macros/Macros.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cmath>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <type_traits>

#define HOST_DEVICE C10_HOST_DEVICE

namespace opgen_vision {

namespace stable = torch::stable;
using stable::Tensor;
using torch::headeronly::ScalarType;
using IntArrayRef = torch::headeronly::IntHeaderOnlyArrayRef;

// STD_TORCH_CHECK would put a file and a line before the message.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

// What geometry and sums are computed in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

inline ScalarType wide_dtype(const Tensor& tensor) {
  return tensor.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

inline Tensor converted(const Tensor& tensor, ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : stable::to(tensor, dtype);
}

// Calls `body` with a value of the C++ type that the tensor's sums are computed in.
template <class Body>
void with_wide_type(const Tensor& tensor, const Body& body) {
  tensor.scalar_type() == ScalarType::Double ? body(double{}) : body(float{});
}

// Calls `body` with a value of the tensor's own C++ type.
template <class Body>
void with_type(const Tensor& tensor, const Body& body) {
  if (tensor.scalar_type() == ScalarType::Half) return body(torch::headeronly::Half{});
  if (tensor.scalar_type() == ScalarType::BFloat16) return body(torch::headeronly::BFloat16{});
  with_wide_type(tensor, body);
}

template <class T>
const T* values(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T>
T* mutable_values(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

// An N x C x H x W tensor with any strides.
template <class T>
struct Features {
  explicit Features(const Tensor& tensor)
      : data(values<T>(tensor)),
        image_stride(tensor.stride(0)),
        channel_stride(tensor.stride(1)),
        row_stride(tensor.stride(2)),
        column_stride(tensor.stride(3)) {}

  HOST_DEVICE const T* at(int64_t image, int64_t channel, int64_t y, int64_t x) const {
    return data + image * image_stride + channel * channel_stride + y * row_stride +
           x * column_stride;
  }

  const T* data;
  int64_t image_stride, channel_stride, row_stride, column_stride;
};

HOST_DEVICE inline int64_t divide_up(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

template <class T>
HOST_DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HOST_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace opgen_vision
