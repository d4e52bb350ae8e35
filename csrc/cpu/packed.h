// A window of a block of channels, with the channels last, so that a tap is a few vector steps.
#pragma once

#include "taps.h"
#include "transpose.h"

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

}  // namespace opgen_vision::cpu
