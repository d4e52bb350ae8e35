#include "../generated/kernels/roi_pool.h"

#include "../generated/kernels/_roi_pool_backward.h"
#include "../generated/kernels/_roi_pool_gather.h"
#include "../generated/kernels/_roi_pool_values.h"
#include "tiling.cuh"

namespace opgen_vision::cuda {
namespace {

template <class T, class A = Wide<T>>
struct Maximum : PoolingKernel<T> {
  __device__ void operator()() const {
    const Pooling& sizes = this->sizes;
    const Share share = this->tiling.share(sizes);
    const A* box = this->boxes + 5 * share.box;
    const int64_t image = sizes.image_of(box);
    const PixelSpan rows =
        binning.axis(box[2], box[4], sizes.bins_y, sizes.height).span(share.bin / sizes.bins_x);
    const PixelSpan columns =
        binning.axis(box[1], box[3], sizes.bins_x, sizes.width).span(share.bin % sizes.bins_x);
    const bool has_pixels =
        share.has(0) && image >= 0 && rows.first < rows.end && columns.first < columns.end;

    A best[kChannelsPerThread];
    int32_t where[kChannelsPerThread];
    const Planes planes = this->planes(share, image);
    for (int i = 0; i < kChannelsPerThread; ++i)
      best[i] = has_pixels ? -INFINITY : 0, where[i] = -1;
    for (int y = int(rows.first); has_pixels && y < int(rows.end); ++y) {
      for (int x = int(columns.first); x < int(columns.end); ++x) {
        const T* pixel = this->features.at(0, 0, y, x);
        for (int i = 0; i < kChannelsPerThread; ++i) {
          const A value = share.has(i) ? pixel[planes[i]] : T();
          if (value > best[i]) best[i] = value, where[i] = y * int(sizes.width) + x;
        }
      }
    }

    T results[kChannelsPerThread];
    for (int i = 0; i < kChannelsPerThread; ++i) results[i] = T(best[i]);
    this->tiling.store(sizes, share, results, output);
    if (argmax) this->tiling.store(sizes, share, where, argmax);
  }

  PixelBinning binning;
  T* output;
  int32_t* argmax;  // or null
};

template <class T>
struct WinnersKernel : PoolingKernel<T> {
  // For each of the thread's values, where in contiguous features it came from, or -1.
  __device__ void find_winners(const Share& share, int64_t (&winners)[kChannelsPerThread]) const {
    const Pooling& sizes = this->sizes;
    const int64_t image = sizes.image_of(this->boxes + 5 * share.box);
    const Planes planes = this->planes(share, image);
    for (int i = 0; i < kChannelsPerThread; ++i) {
      const int pixel = share.has(i) ? argmax[share.pooled_index(sizes, i)] : -1;
      winners[i] = image >= 0 && pixel >= 0 && pixel < sizes.pixels() ? planes[i] + pixel : -1;
    }
  }

  const int32_t* argmax;
};

template <class T, class A = Wide<T>>
struct Scatter : WinnersKernel<A> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    A gradients[kChannelsPerThread] = {};
    for (int i = 0; i < kChannelsPerThread; ++i) {
      if (share.has(i)) gradients[i] = d_output[share.pooled_index(this->sizes, i)];
    }
    int64_t winners[kChannelsPerThread];
    this->find_winners(share, winners);
    for (int i = 0; i < kChannelsPerThread; ++i) {
      if (winners[i] >= 0) atomicAdd(sums + winners[i], gradients[i]);
    }
  }

  const T* d_output;
  A* sums;
};

template <class T, class A = Wide<T>>
struct Gather : WinnersKernel<T> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    int64_t winners[kChannelsPerThread];
    this->find_winners(share, winners);
    T results[kChannelsPerThread];
    for (int i = 0; i < kChannelsPerThread; ++i) {
      results[i] = winners[i] >= 0 ? this->features.data[winners[i]] : T(A(0));
    }
    this->tiling.store(this->sizes, share, results, output);
  }

  T* output;
};

void max_pool(const Tensor& input, const Tensor& boxes, double spatial_scale, Tensor& output,
              int32_t* argmax) {
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    launch_over_bins(Maximum<T>{{"roi_pool", input, corners, output},
                                {spatial_scale, /*includes_end=*/true},
                                mutable_values<T>(output),
                                argmax});
  });
}

}  // namespace

void roi_pool(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
              double spatial_scale, Tensor& output, Tensor& argmax) {
  max_pool(input, boxes, spatial_scale, output, mutable_values<int32_t>(argmax));
}

void roi_pool_values(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
                     double spatial_scale, Tensor& output) {
  max_pool(input, boxes, spatial_scale, output, nullptr);
}

void roi_pool_backward(const Tensor& d_output, const Tensor& boxes, const Tensor& argmax, int64_t,
                       int64_t, int64_t, Tensor& d_input) {
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  accumulate_into(d_input, [&](const Tensor& sums) {
    with_type(d_output, [&]<class T>(T) {
      launch_over_bins(
          Scatter<T>{{{"_roi_pool_backward", sums, corners, d_output}, values<int32_t>(argmax)},
                     values<T>(d_output),
                     mutable_values<Wide<T>>(sums)});
    });
  });
}

void roi_pool_gather(const Tensor& input, const Tensor& boxes, const Tensor& argmax,
                     Tensor& output) {
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    launch_over_bins(
        Gather<T>{{{"_roi_pool_gather", input, corners, output}, values<int32_t>(argmax)},
                  mutable_values<T>(output)});
  });
}

}  // namespace opgen_vision::cuda
