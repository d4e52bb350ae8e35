// How the pooled values are shared out. A block takes a run of one box's bins, and a run of
// channels. A thread takes one bin in several channels, which then share its geometry.
#pragma once

#include "../common/regions.h"
#include "launch.cuh"

namespace opgen_vision::cuda {

constexpr int kChannelsPerThread = 8;

// The image that a box names. To raise as the CPU does, the host would have to wait for the boxes.
template <class A>
__device__ int64_t checked_image_of(const Pooling& sizes, const A* box) {
  const int64_t image = sizes.image_of(box);
  CUDA_KERNEL_ASSERT_MSG(image >= 0, "opgen_vision: a box has a batch index outside the batch");
  return image;
}

// One thread's pooled values.
struct Share {
  __device__ bool has(int index) const { return index * channel_step < channels_left; }

  // Calls `visit(index, value)` for each of them.
  template <class Value, class Visit>
  __device__ void for_each(const Pooling& sizes, Value* pooled, const Visit& visit) const {
    pooled += (box * sizes.channels + first_channel) * sizes.bins() + bin;
    for (int i = 0; i < kChannelsPerThread; ++i, pooled += channel_step * sizes.bins()) {
      if (has(i)) visit(i, *pooled);
    }
  }

  int64_t box, first_channel;
  unsigned bin;
  int channel_step, channels_left;
  int slot;  // the bin's place in the block's run
  int team;  // the thread's place among those of its bin
};

// Where each of a thread's channels starts. Past its last channel it has that one again, so that
// it can read them all without a test.
template <class T>
struct Planes {
  T* at[kChannelsPerThread];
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
  __device__ unsigned bins() const { return bins_; }
  __device__ unsigned first_bin() const { return blockIdx.x % bin_runs_ * bins_; }

  __device__ Share share(const Pooling& sizes) const { return share_of(sizes, is_channels_last_); }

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
      share = share_of(sizes, /*is_by_channel=*/false);
      for (int i = 0; i < kChannelsPerThread; ++i) {
        if (share.has(i)) results[i] = staged[i][share.team * pitch + share.slot];
      }
    }
    share.for_each(sizes, pooled, [&](int i, Value& value) { value = results[i]; });
  }

 private:
  __device__ Share share_of(const Pooling& sizes, bool is_by_channel) const {
    const unsigned inner = is_by_channel ? teams_ : bins_;
    const unsigned slow = threadIdx.x / inner, fast = threadIdx.x % inner;
    const unsigned team = is_by_channel ? fast : slow, slot = is_by_channel ? slow : fast;
    const unsigned run = blockIdx.x / bin_runs_, bin = first_bin() + slot;
    const int64_t span = teams_ * kChannelsPerThread, channel = run % channel_runs_ * span + team;
    const bool is_used = team < teams_ && slot < bins_ && bin < sizes.bins();
    const int left = is_used ? int(smaller(sizes.channels - channel, span)) : 0;
    return {run / channel_runs_, channel, bin, int(teams_), left, int(slot), int(team)};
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

  // `data` is laid out as the features are.
  template <class Value>
  __device__ Planes<Value> planes(Value* data, const Share& share, int64_t image) const {
    const int64_t channel = sizes.input_channel(share.first_channel, share.bin);
    const int64_t step = share.channel_step * sizes.planes * features.channel_stride;
    data += image * features.image_stride + channel * features.channel_stride;
    Planes<Value> planes;
    for (int i = 0; i < kChannelsPerThread; ++i) {
      planes.at[i] = data = pinned(i > 0 && share.has(i) ? data + step : data);
    }
    return planes;
  }

  Pooling sizes;
  Features<T> features;
  Tiling tiling;
  const Wide<T>* boxes;
};

// The kernels find a pixel in its plane by a 32-bit offset, which a dense plane always allows.
inline Tensor with_near_pixels(const Tensor& input) {
  const auto extent = [&](int dim) { return (input.size(dim) - 1) * input.stride(dim); };
  return extent(2) + extent(3) <= INT32_MAX ? input : stable::contiguous(input);
}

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
