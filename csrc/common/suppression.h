// What makes non-maximum suppression give one answer on every device.
#pragma once

#include <array>
#include <limits>

#include "tensors.h"

namespace opgen_vision {

// Indices by falling score. NaN comes first, and equal scores keep their order.
inline Tensor ranking(const Tensor& scores) {
  using stable::detail::from;
  std::array<StableIValue, 4> stack{from(scores), /*stable=*/from(std::optional(true)),
                                    /*dim=*/from(int64_t{0}), /*descending=*/from(true)};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::sort", "stable", stack.data(), TORCH_ABI_VERSION));
  stable::detail::to<Tensor>(stack[0]);  // frees the sorted scores
  return stable::detail::to<Tensor>(stack[1]);
}

// For any x of type A, `x > rounded_down<A>(threshold)` is exactly `x > threshold`.
template <class A>
A rounded_down(double threshold) {
  const A nearest = A(threshold);
  return nearest > threshold ? std::nextafter(nearest, -std::numeric_limits<A>::infinity())
                             : nearest;
}

}  // namespace opgen_vision
