#pragma once

#include <torch/csrc/stable/ops.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <tuple>

namespace kernels {

using torch::stable::Tensor;

template <class T = float>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

template <class Body>
void with_float_type(const Tensor& tensor, const Body& body) {
  tensor.element_size() == 4 ? body(float()) : body(double());
}

inline void mark(int64_t number, Tensor& out) {
  *data(out) = number;
}

template <class T, int kWidth, bool kTwice>
void mark_instance(const Tensor&, bool, Tensor& out) {
  static_assert(std::is_same_v<T, float>, "only the kernel's own dtypes are instantiated");
  mark(100 * kWidth + 10 * kTwice, out);
}

// A width of 0 stands for any.
template <class T, int kWidth>
void product_of(const Tensor& x, const Tensor& w, Tensor& out) {
  const int64_t count = kWidth ? x.size(0) * kWidth : x.numel();
  for (int64_t i = 0; i < count; ++i) data<T>(out)[i] = data<T>(x)[i] * data<T>(w)[i];
}

inline void place(const Tensor& x, Tensor& out) {
  data<int64_t>(out)[0] = reinterpret_cast<intptr_t>(x.data_ptr());
  data<int64_t>(out)[1] = x.stride(0);
  data<int64_t>(out)[2] = x.stride(1);
}

inline void double_aligned(const Tensor& x, const Tensor& out) {
  for (int64_t row = 0; row < x.size(0) && x.size(1) > 0; ++row) {
    const float* from = data(x) + row * x.stride(0);
    float* to = data(out) + row * out.stride(0);
    if ((reinterpret_cast<intptr_t>(from) | reinterpret_cast<intptr_t>(to)) % 16 != 0) {
      throw std::runtime_error("an aligned load would have crashed");
    }
    for (int64_t i = 0; i < x.size(1); ++i) to[i] = 2 * from[i];
  }
}

inline Tensor same(const Tensor& x) {
  return x;
}

inline void scaled_exp(const Tensor& x, const Tensor& w, Tensor& e, Tensor& y) {
  with_float_type(x, [&]<class T>(T) {
    for (int64_t i = 0; i < x.numel(); ++i) {
      data<T>(e)[i] = std::exp(data<T>(x)[i]);
      data<T>(y)[i] = data<T>(e)[i] * data<T>(w)[i];
    }
  });
}

inline void energy(const Tensor& x, double scale, bool needs_grad, Tensor& loss,
                   const std::optional<Tensor>& slope) {
  with_float_type(x, [&]<class T>(T) {
    for (int64_t row = 0, i = 0; row < x.size(0); ++row) {
      double sum = 0;
      for (const int64_t end = i + x.size(1); i < end; ++i) {
        sum += scale * data<T>(x)[i] * data<T>(x)[i];
        if (needs_grad) data<T>(slope.value())[i] = 2 * scale * data<T>(x)[i];
      }
      data<T>(loss)[row] = sum;
    }
  });
}

inline void gate_backward(const Tensor& grad, Tensor& a, Tensor& b) {
  with_float_type(a, [&]<class T>(T) {
    for (int64_t i = 0; i < a.numel(); ++i) {
      const T old = data<T>(a)[i];
      data<T>(a)[i] = data<T>(grad)[i] * data<T>(b)[i];
      data<T>(b)[i] = data<T>(grad)[i] * old;
    }
  });
}

inline void step(Tensor& weight, const Tensor& by) {
  for (int64_t i = 0; i < weight.numel(); ++i) data(weight)[i] -= data(by)[i];
}

inline std::tuple<Tensor, int64_t> positives(const Tensor& x, int64_t extra) {
  Tensor first = new_zeros(x, x.sizes());
  int64_t count = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (data(x)[i] > 0) data(first)[count++] = data(x)[i];
  }
  return {first, count + extra};
}

}  // namespace kernels
