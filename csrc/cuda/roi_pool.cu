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
    const int64_t image = checked_image_of(sizes, box);
    const unsigned across = sizes.bins_x, bin = share.has(0) ? share.bin : 0;
    const PixelSpan rows = sizes.axis(binning, box, /*is_row=*/true).span(bin / across);
    const PixelSpan columns = sizes.axis(binning, box, /*is_row=*/false).span(bin % across);
    const bool has_pixels = share.has(0) && rows.first < rows.end && columns.first < columns.end;

    A best[kChannelsPerThread];
    int32_t where[kChannelsPerThread];
    for (int i = 0; i < kChannelsPerThread; ++i) {
      best[i] = has_pixels ? -INFINITY : 0, where[i] = -1;
    }
    const auto planes = this->planes(this->features.data, share, image);
    const int row_stride = this->features.row_stride, column_stride = this->features.column_stride;
    for (int y = rows.first; has_pixels && y < rows.end; ++y) {
#pragma unroll 1
      for (int x = columns.first; x < columns.end; ++x) {
        const int offset = y * row_stride + x * column_stride, pixel = y * int(sizes.width) + x;
        for (int i = 0; i < kChannelsPerThread; ++i) {
          const A value = planes.at[i][offset];
          if (value > best[i]) best[i] = value, where[i] = pixel;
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
  // Calls `visit(index, pixel)` for each of the thread's values that came from a pixel. `data` is
  // contiguous features, or their gradient.
  template <class Value, class Visit>
  __device__ void for_each_winner(const Share& share, Value* data, const Visit& visit) const {
    const int64_t image = checked_image_of(this->sizes, this->boxes + 5 * share.box);
    int32_t pixels[kChannelsPerThread];  // all are asked for before the first is used
    share.for_each(this->sizes, argmax, [&](int i, int32_t pixel) { pixels[i] = pixel; });
    const auto planes = this->planes(data, share, image);
    for (int i = 0; i < kChannelsPerThread; ++i) {
      if (!share.has(i) || pixels[i] == -1) continue;
      CUDA_KERNEL_ASSERT_MSG(unsigned(pixels[i]) < unsigned(this->sizes.pixels()),
                             "opgen_vision: argmax points outside the image");
      visit(i, planes.at[i][pixels[i]]);
    }
  }

  const int32_t* argmax;
};

template <class T, class A = Wide<T>>
struct Scatter : WinnersKernel<A> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    A gradients[kChannelsPerThread] = {};
    share.for_each(this->sizes, d_output, [&](int i, T gradient) { gradients[i] = gradient; });
    this->for_each_winner(share, sums, [&](int i, A& sum) { add_atomically(&sum, gradients[i]); });
  }

  const T* d_output;
  A* sums;
};

template <class T>
struct Gather : WinnersKernel<T> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    T results[kChannelsPerThread] = {};
    this->for_each_winner(share, this->features.data, [&](int i, T value) { results[i] = value; });
    this->tiling.store(this->sizes, share, results, output);
  }

  T* output;
};

void max_pool(const Tensor& input, const Tensor& boxes, double spatial_scale, Tensor& output,
              int32_t* argmax) {
  const Tensor corners = converted(boxes, wide_dtype(input)), near = with_near_pixels(input);
  with_type(input, [&]<class T>(T) {
    launch_over_bins(Maximum<T>{{"roi_pool", near, corners, output},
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
