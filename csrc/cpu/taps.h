// The geometry of every box, worked out once for all channels.
#pragma once

#include <span>
#include <vector>

#include "../common/regions.h"

namespace opgen_vision::cpu {

// The boxes of each image, in their order. Raises if one names no image.
template <class A>
std::vector<std::vector<int64_t>> boxes_by_image(const Pooling& sizes, const A* boxes) {
  std::vector<std::vector<int64_t>> result(sizes.images);
  for (int64_t box = 0; box < sizes.boxes; ++box) {
    const int64_t image = sizes.image_of(boxes + 5 * box);
    if (image < 0) {
      fail("opgen_vision::", sizes.op, ": box ", box, " has batch index ", boxes[5 * box],
           " in boxes, but the batch size is ", sizes.images);
    }
    result[image].push_back(box);
  }
  return result;
}

template <class A>
struct Tap {
  int32_t index;  // of a row or a column
  A weight;
};

// The part of an image that its boxes read.
struct Window {
  int64_t height() const { return larger(bottom - top, int64_t{0}); }
  int64_t width() const { return larger(right - left, int64_t{0}); }
  int64_t area() const { return height() * width(); }

  int64_t top = INT32_MAX, bottom = 0, left = INT32_MAX, right = 0;
  int64_t reads = 0;  // of one channel, by all boxes
};

template <class A>
class Taps {
 public:
  using List = std::span<const Tap<A>>;

  template <class Binning>
  Taps(const Pooling& sizes, const A* boxes, const Binning& binning)
      : boxes_of(boxes_by_image(sizes, boxes)), windows(sizes.images), sizes_(sizes) {
    starts_.reserve(sizes.boxes * (sizes.bins_y + sizes.bins_x) + 1);
    starts_.push_back(0);
    for (const A* box = boxes; box != boxes + 5 * sizes.boxes; box += 5) {
      Window& window = windows[sizes.image_of(box)];
      const int64_t rows =
          add(sizes.axis(binning, box, /*is_row=*/true), sizes.bins_y, window.top, window.bottom);
      const int64_t columns =
          add(sizes.axis(binning, box, /*is_row=*/false), sizes.bins_x, window.left, window.right);
      window.reads += rows * columns;
      reads += rows * columns;
    }
  }

  List rows(int64_t box, int64_t bin_y) const {
    const int64_t* start = &starts_[box * (sizes_.bins_y + sizes_.bins_x) + bin_y];
    return {taps_.data() + start[0], taps_.data() + start[1]};
  }

  List columns(int64_t box, int64_t bin_x) const { return rows(box, sizes_.bins_y + bin_x); }

  std::vector<std::vector<int64_t>> boxes_of;
  std::vector<Window> windows;
  int64_t reads = 0;

 private:
  template <class Axis>
  int64_t add(const Axis& axis, int64_t bins, int64_t& low, int64_t& high) {
    const size_t before = taps_.size();
    for (int64_t bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(bin, [&](int64_t index, A weight) {
        // Neighbouring samples share pixels, and merging them halves the reads on each axis.
        const int64_t count = taps_.size();
        for (int64_t i = larger(starts_.back(), count - 3); i < count; ++i) {
          if (taps_[i].index == index) return void(taps_[i].weight += weight);
        }
        taps_.push_back({int32_t(index), weight});
        low = smaller(low, index);
        high = larger(high, index + 1);
      });
      starts_.push_back(taps_.size());
    }
    return taps_.size() - before;
  }

  Pooling sizes_;
  std::vector<Tap<A>> taps_;
  std::vector<int64_t> starts_;
};

}  // namespace opgen_vision::cpu
