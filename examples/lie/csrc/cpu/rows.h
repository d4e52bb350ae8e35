// opgen has broadcast the batch dims and made them contiguous, so a kernel is a loop over rows.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include <array>
#include <cmath>

namespace lie::cpu {

using Vector = std::array<double, 3>;

template <class T>
Vector cross(const T* a, const Vector& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

template <class T>
double norm(const T* v) {
  return std::hypot(double(v[0]), double(v[1]), double(v[2]));
}

// Calls `row(result, a, b)` with a pointer to the same row of each.
template <class Row>
void for_each_row(at::Tensor& result, const at::Tensor& a, const at::Tensor& b, const Row& row) {
  const int64_t widths[] = {result.size(-1), a.size(-1), b.size(-1)};
  AT_DISPATCH_FLOATING_TYPES(result.scalar_type(), "lie", [&] {
    scalar_t* results = result.mutable_data_ptr<scalar_t>();
    const scalar_t* as = a.const_data_ptr<scalar_t>();
    const scalar_t* bs = b.const_data_ptr<scalar_t>();
    at::parallel_for(0, result.numel() / widths[0], 2048, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        row(results + i * widths[0], as + i * widths[1], bs + i * widths[2]);
      }
    });
  });
}

template <class Row>
void for_each_row(at::Tensor& result, const at::Tensor& a, const Row& row) {
  for_each_row(result, a, a, [&](auto* out, auto* in, auto*) { row(out, in); });
}

}  // namespace lie::cpu
