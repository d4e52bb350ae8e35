// The runs of neighbouring channels that a deformable convolution works through.
#pragma once

#include "../common/deformation.h"

namespace opgen_vision::cpu {

// Walks one row's taps, and for each the runs of channels that share a group and an offset group.
template <class A>
class Segments {
 public:
  Segments(const Deformation<A>& geometry, int64_t row, int64_t first, int64_t last)
      : geometry_(geometry), row_(row), first_(first), last_(last), channel_(last) {}

  __attribute__((always_inline)) bool next() {
    channel_ += length;
    if (channel_ == last_) {
      if (++tap_ == geometry_.taps()) return false;
      channel_ = sample_end_ = first_;
      group_ = first_ / geometry_.group_channels;
    }
    if (channel_ == sample_end_) {
      const int64_t shared_by = geometry_.channels / geometry_.offset_groups;
      sample = geometry_.sample(row_, channel_ / shared_by, tap_);
      sample_end_ = smaller((channel_ / shared_by + 1) * shared_by, last_);
    }
    group_ += channel_ == (group_ + 1) * geometry_.group_channels;
    const int64_t within = channel_ - group_ * geometry_.group_channels;
    length = smaller(geometry_.group_channels - within, sample_end_ - channel_);
    column = geometry_.column_index(group_, row_, tap_) + within;
    return true;
  }

  bool ends_sample() const { return channel_ + length == sample_end_; }

  template <class T>
  T* pixel(T* image, int corner, T* outside) const {
    const int64_t index = sample.pixels[corner];
    return index < 0 ? outside : image + index * geometry_.channels + channel_;
  }

  Sample<A> sample{};
  int64_t column = 0, length = 0;

 private:
  const Deformation<A>& geometry_;
  const int64_t row_, first_, last_;
  int64_t channel_, tap_ = -1, group_ = 0, sample_end_ = 0;
};

}  // namespace opgen_vision::cpu
