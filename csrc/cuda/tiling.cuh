// How the pooled values are shared out. A block takes a run of one box's bins, and a run of
// channels. A thread takes one bin in several channels, which then share its geometry.
#pragma once

#include "../common/regions.h"
#include "launch.cuh"

namespace opgen_vision::cuda {

constexpr int kChannelsPerThread = 8;

// One thread's pooled values.
struct Share {
  __device__ bool has(int index) const { return index < count; }

  __device__ int64_t pooled_index(const Pooling& sizes, int index) const {
    return (box * sizes.channels + first_channel) * sizes.bins() + bin +
           index * (channel_step * sizes.bins());
  }

  int64_t box, bin, first_channel;
  int channel_step, count;
  int slot;  // the bin's place in the block's run
  int team;  // the thread's place among those of its bin
};

// Where each of a thread's channels starts in the features.
struct Planes {
  __device__ int64_t operator[](int index) const { return first + index * step; }

  int64_t first, step;
};

class Tiling {
 public:
  static constexpr int kThreads = 256;
  static constexpr int kMostBins = 64;

  // Neighbouring threads take neighbouring bins, or channels if that is how the features lie.
  Tiling(const Pooling& sizes, bool is_channels_last)
      : is_channels_last_(is_channels_last && sizes.planes == 1) {
    const int64_t teams = larger(divide_up(sizes.channels, kChannelsPerThread), int64_t{1});
    const int64_t bins = larger(sizes.bins(), int64_t{1});
    const int64_t room = is_channels_last_ ? kThreads / smaller<int64_t>(teams, kWarp) : kThreads;
    bin_runs_ = divide_up(bins, smaller<int64_t>(room, kMostBins));
    bins_ = divide_up(bins, bin_runs_);
    channel_runs_ = divide_up(teams, is_channels_last_ ? kWarp : kThreads / bins_);
    teams_ = divide_up(teams, channel_runs_);
    blocks_ = sizes.channels && sizes.bins() ? sizes.boxes * bin_runs_ * channel_runs_ : 0;
  }

  int64_t blocks() const { return blocks_; }
  __device__ int bins() const { return bins_; }
  __device__ int64_t first_bin() const { return int64_t{blockIdx.x % bin_runs_} * bins_; }

  __device__ Share share(const Pooling& sizes) const {
    return is_channels_last_ ? share_of(sizes, threadIdx.x % teams_, threadIdx.x / teams_)
                             : share_in_pooled_order(sizes);
  }

  // Every thread of the block must call this. Results change hands if that makes the stores dense.
  template <class Value>
  __device__ void store(const Pooling& sizes, Share share, Value (&results)[kChannelsPerThread],
                        Value* pooled) const {
    __shared__ Value staged[kChannelsPerThread][kThreads + kWarp];
    if (is_channels_last_) {
      const int pitch = bins_ | 1;  // an odd one spreads a warp over all banks
      for (int i = 0; i < kChannelsPerThread; ++i) {
        if (share.has(i)) staged[i][share.team * pitch + share.slot] = results[i];
      }
      __syncthreads();
      share = share_in_pooled_order(sizes);
      for (int i = 0; i < kChannelsPerThread; ++i) {
        if (share.has(i)) results[i] = staged[i][share.team * pitch + share.slot];
      }
    }
    for (int i = 0; i < kChannelsPerThread; ++i) {
      if (share.has(i)) pooled[share.pooled_index(sizes, i)] = results[i];
    }
  }

 private:
  __device__ Share share_in_pooled_order(const Pooling& sizes) const {
    return share_of(sizes, threadIdx.x / bins_, threadIdx.x % bins_);
  }

  __device__ Share share_of(const Pooling& sizes, unsigned team, unsigned slot) const {
    const unsigned run = blockIdx.x / bin_runs_;
    const int64_t bin = first_bin() + slot;
    const int64_t channel = int64_t{run % channel_runs_} * teams_ * kChannelsPerThread + team;
    const bool is_used = team < teams_ && slot < bins_ && bin < sizes.bins();
    int count = 0;
    for (int i = 0; i < kChannelsPerThread; ++i) count += channel + i * teams_ < sizes.channels;
    return {run / channel_runs_, bin,       channel,  int(teams_),
            is_used ? count : 0, int(slot), int(team)};
  }

  bool is_channels_last_;
  unsigned bins_, bin_runs_;       // bins in a block, and blocks along them
  unsigned teams_, channel_runs_;  // threads for a bin, and blocks along the channels
  int64_t blocks_;
};

// What every pooling kernel is given. `T` is the dtype of the features or of their gradient.
template <class T>
struct PoolingKernel {
  static constexpr int kThreads = Tiling::kThreads;

  // `corners` are the boxes in at least float32, and `pooled` is the output or its gradient.
  PoolingKernel(const char* op, const Tensor& input, const Tensor& corners, const Tensor& pooled)
      : sizes(op, input, pooled),
        features(input),
        tiling(sizes, features.channel_stride == 1 && sizes.pixels() > 1),
        boxes(values<Wide<T>>(corners)) {}

  __device__ Planes planes(const Share& share, int64_t image) const {
    const int64_t channel = sizes.input_channel(share.first_channel, share.bin);
    return {image * features.image_stride + channel * features.channel_stride,
            share.channel_step * sizes.planes * features.channel_stride};
  }

  Pooling sizes;
  Features<T> features;
  Tiling tiling;
  const Wide<T>* boxes;
};

template <class Kernel>
void launch_over_bins(const Kernel& kernel) {
  launch(kernel.tiling.blocks(), kernel);
}

// Calls `add(sums)` on zeros of at least float32, which then become `d_input`.
template <class Add>
void accumulate_into(Tensor& d_input, const Add& add) {
  const bool is_wide = d_input.scalar_type() == wide_dtype(d_input);
  Tensor sums = is_wide ? d_input : stable::new_empty(d_input, d_input.sizes(), ScalarType::Float);
  stable::zero_(sums);
  add(sums);
  if (!is_wide) stable::copy_(d_input, sums);
}

}  // namespace opgen_vision::cuda
