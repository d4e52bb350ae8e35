// A window of a block of channels, with the channels last, so that a tap is a few vector steps.
#pragma once

#include "taps.h"

namespace opgen_vision::cpu {

// Channels in a block: two cache lines.
template <class A>
constexpr int kLanes = 128 / sizeof(A);

// With fewer channels than this, nearly all of a block would be padding.
constexpr int64_t kChannelsWorthPacking = 4;

template <class A, int Lanes = kLanes<A>>
struct Packed {
  A* at(int64_t y, int64_t x) const { return data + ((y - top) * width + (x - left)) * Lanes; }

  A* data;
  int64_t top, left, width;
};

// target[column * target_stride + row] = source[row * row_stride + column * column_stride]
template <class From, class To>
void transpose(const From* source, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, To* __restrict target, int64_t target_stride) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    for (int64_t column = 0; column < columns; ++column) {
      const From* from = source + row * row_stride + column * column_stride;
      To* to = target + column * target_stride + row;
      for (int i = 0; i < 4; ++i) to[i] = To(from[i * row_stride]);
    }
  }
  for (; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      target[column * target_stride + row] = To(source[row * row_stride + column * column_stride]);
    }
  }
}

}  // namespace opgen_vision::cpu
