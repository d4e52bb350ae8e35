#include "../generated/kernels/deform_conv2d.h"

#include <vector>

#include "../common/deform_conv2d.h"
#include "../generated/kernels/_deform_conv2d_backward.h"
#include "isa.h"
#include "tasks.h"

namespace opgen_vision::cpu {
namespace {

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

}  // namespace
}  // namespace opgen_vision::cpu

#define ISA_BODY "deform_conv2d.inc"
#include "for_each_isa.h"

namespace opgen_vision::cpu {
namespace {

struct Steps {
  static constexpr int64_t kColumnBytes = 4 << 20;  // stays in the cache until it is multiplied

  template <class A, class Run>
  static void for_each_row(const Deformation<A>& geometry, const Run& run) {
    const int64_t grain = divide_up(kWorkPerThread, 4 * geometry.taps() * geometry.channels);
    stable::parallel_for(0, geometry.rows, grain, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) run(row);
    });
  }

  template <class A>
  static void gather(const Deformation<A>& geometry, A* columns) {
    const std::vector<A> outside(geometry.group_channels);
    for_each_row(geometry, [&, chosen = isa()](int64_t row) {
      CALL_WITH_ISA(chosen, gather_row(geometry, row, outside.data(), columns));
    });
  }

  // Threads own channels, so that each sum is made in one order.
  template <class A>
  static void scatter(const Deformation<A>& geometry, const A* d_columns, A* d_input) {
    constexpr int64_t kLine = 16;
    const Isa chosen = isa();
    stable::parallel_for(0, divide_up(geometry.channels, kLine), 1, [&](int64_t from, int64_t to) {
      const int64_t last = smaller(to * kLine, geometry.channels);
      for (int64_t row = 0; row < geometry.rows; ++row) {
        CALL_WITH_ISA(chosen, scatter_row(geometry, row, from * kLine, last, d_columns, d_input));
      }
    });
  }

  template <class A>
  static void differentiate(const Deformation<A>& geometry, const A* d_columns, A* d_offset,
                            A* d_mask) {
    for_each_row(geometry, [&, chosen = isa()](int64_t row) {
      CALL_WITH_ISA(chosen, differentiate_row(geometry, row, d_columns, d_offset, d_mask));
    });
  }
};

}  // namespace

void deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight,
                   const std::optional<Tensor>& bias, IntArrayRef stride, IntArrayRef padding,
                   IntArrayRef dilation, const std::optional<Tensor>& mask, Tensor& output) {
  with_wide_type(input, [&]<class A>(A) {
    DeformConv2d<Steps, A>(input, offset, weight, mask, stride, padding, dilation)
        .forward(bias, output);
  });
}

void deform_conv2d_backward(const Tensor& d_output, const Tensor& input, const Tensor& offset,
                            const Tensor& weight, const std::optional<Tensor>& mask,
                            IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                            std::array<bool, 4> /*needs*/, Tensor& d_input, Tensor& d_offset,
                            Tensor& d_weight, Tensor& d_mask) {
  with_wide_type(input, [&]<class A>(A) {
    DeformConv2d<Steps, A>(input, offset, weight, mask, stride, padding, dilation)
        .backward(d_output, d_input, d_offset, d_weight, d_mask);
  });
}

}  // namespace opgen_vision::cpu
