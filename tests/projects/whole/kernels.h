#pragma once

#include <torch/csrc/stable/ops.h>

#include <cmath>
#include <optional>
#include <vector>

namespace kernels {

using torch::stable::Tensor;
using Tensors = std::vector<Tensor>;

double get(const Tensor& t, int64_t i = 0) {
  if (t.element_size() == sizeof(float)) return static_cast<float*>(t.data_ptr())[i];
  return static_cast<double*>(t.data_ptr())[i];
}

template <class Value>
void fill(const Tensor& t, Value value) {
  for (int64_t i = 0; i < t.numel(); ++i) {
    if (t.element_size() == sizeof(float)) {
      static_cast<float*>(t.data_ptr())[i] = value(i);
    } else {
      static_cast<double*>(t.data_ptr())[i] = value(i);
    }
  }
}

void product(Tensor out, Tensor x, Tensor y) {
  fill(out, [&](auto i) { return get(x, i) * get(y, i); });
}

void scale(Tensor x, Tensor w) {
  product(x, x, w);
}

void exp(Tensor x) {
  fill(x, [&](auto i) { return std::exp(get(x, i)); });
}

void add_and_scale(Tensor w, Tensor x, Tensor total, Tensor square) {
  fill(total, [&](auto i) { return get(total, i) + get(x, i); });
  product(x, total, w);
  product(square, total, total);
}

void square(Tensor x, std::optional<Tensor> w, Tensor cube) {
  fill(cube, [&](auto i) { return std::pow(get(x, i), 3); });
  fill(x, [&](auto i) { return get(x, i) * get(x, i) + (w ? get(*w, i) : 0); });
}

void remember(Tensor x, Tensor last, Tensor out) {
  product(out, x, last);
  fill(last, [&](auto i) { return get(x, i); });
}

void scale_all(Tensors xs, Tensor w, Tensors outs) {
  for (size_t k = 0; k < xs.size(); ++k) {
    fill(outs[k], [&](auto i) { return get(xs[k], i) * get(w); });
  }
}

void squares(std::vector<std::optional<Tensor>> xs, Tensor w, Tensor out) {
  for (const auto& x : xs) {
    if (x) fill(out, [&](auto i) { return get(out, i) + get(*x, i) * get(*x, i); });
  }
}

void negate(std::vector<std::optional<Tensor>> xs, std::vector<std::optional<Tensor>> outs) {
  for (size_t k = 0; k < xs.size(); ++k) {
    if (xs[k]) fill(*outs[k], [&](auto i) { return -get(*xs[k], i); });
  }
}

void step(Tensors params, Tensors updates, Tensor rate) {
  for (size_t k = 0; k < params.size(); ++k) {
    fill(params[k], [&](auto i) { return get(params[k], i) * get(rate) + get(updates[k], i); });
  }
}

void sums(Tensors xs, Tensors outs) {
  for (size_t k = 0; k < xs.size(); ++k) {
    for (int64_t i = 0; i < xs[k].numel(); ++i) {
      fill(outs[k], [&](auto) { return get(outs[k]) + get(xs[k], i); });
    }
  }
}

void spread(Tensor out, Tensor x) {
  fill(out, [&](auto i) { return get(x, i % x.numel()); });
}

void gather(Tensor rows, Tensor out) {
  for (int64_t row = 0; row < rows.size(0); ++row) {
    fill(out, [&](auto i) { return get(out, i) + get(rows, row * out.numel() + i); });
  }
}

void wave(Tensor x, Tensor w, double shift, Tensor out) {
  STD_TORCH_CHECK(shift >= 0, "the kernel takes no negative shift");
  fill(out, [&](auto i) { return std::sin(get(x, i) * get(w, i) + shift); });
}

void cube(Tensor x, Tensor w, Tensor out) {
  fill(out, [&](auto i) { return std::pow(get(x, i), 3) * get(w, i); });
}

void cube_backward(Tensor grad, Tensor x, Tensor w, Tensor out) {
  fill(out, [&](auto i) { return 3 * get(grad, i) * std::pow(get(x, i), 2) * get(w, i); });
}

// A kernel may replace an output that it is given.
void both(Tensor x, Tensor y, Tensor first, Tensor& second) {
  product(first, x, y);
  second = torch::stable::empty_like(x);
  product(second, x, x);
}

Tensor on_gpu(Tensor x, Tensors ys);

}  // namespace kernels
