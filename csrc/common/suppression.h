// What makes non-maximum suppression give one answer on every device.
#pragma once

#include <limits>

#include "tensors.h"

namespace opgen_vision {

// For any x of type A, `x > rounded_down<A>(threshold)` is exactly `x > threshold`.
template <class A>
A rounded_down(double threshold) {
  const A nearest = A(threshold);
  return nearest > threshold ? std::nextafter(nearest, -std::numeric_limits<A>::infinity())
                             : nearest;
}

}  // namespace opgen_vision
