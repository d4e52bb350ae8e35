// The ops that average over a bin. A block lists the rows and columns that each of its bins reads,
// once for all channels.
#pragma once

#include "tiling.cuh"

namespace opgen_vision::cuda {

// For each bin, a list of rows and one of columns. A longer list is taken in several passes.
template <class A>
struct TapLists {
  static constexpr int kLength = 8;
  static constexpr int kLists = 2 * Tiling::kMostBins;

  // Neighbouring samples share pixels, which are listed once. Returns whether more are left.
  template <class Axis>
  __device__ bool fill(int list, const Axis& axis, int64_t bin, int64_t stride, int pass) {
    int count = -pass * kLength, last = -1, before_last = -1;
    axis.for_each_tap(bin, [&](int64_t tap, A weight) {
      const int pixel = int(tap);
      const bool is_new = pixel != last && pixel != before_last;
      if (is_new) before_last = last, last = pixel, ++count;
      const int place = count - (pixel == last ? 1 : 2);
      if (place < 0 || place >= kLength) return;
      offsets[place][list] = pixel * stride;
      weights[place][list] = is_new ? weight : weights[place][list] + weight;
    });
    counts[list] = smaller(count, kLength);
    return count > kLength;
  }

  int64_t offsets[kLength][kLists];
  A weights[kLength][kLists];
  int counts[kLists];
};

template <class T, class Binning, class A = Wide<T>>
struct AveragingKernel : PoolingKernel<T> {
  // Calls `visit(offset in a plane, weight)`. Every thread of the block must call this.
  template <class Visit>
  __device__ void for_each_pixel(const Share& share, const A* box, const Visit& visit) const {
    __shared__ TapLists<A> taps;
    const bool lists_columns = threadIdx.x >= Tiling::kMostBins;
    const int rows = share.slot, columns = Tiling::kMostBins + share.slot;
    int row_pass = 0, column_pass = 0;
    while (true) {
      const bool has_more = list_taps(taps, box, lists_columns ? column_pass : row_pass);
      const bool has_more_columns = __syncthreads_or(has_more && lists_columns);
      for (int i = 0; share.has(0) && i < taps.counts[rows]; ++i) {
#pragma unroll 1
        for (int j = 0; j < taps.counts[columns]; ++j) {
          visit(taps.offsets[i][rows] + taps.offsets[j][columns],
                taps.weights[i][rows] * taps.weights[j][columns]);
        }
      }
      const bool has_more_rows = __syncthreads_or(has_more && !lists_columns);
      if (!has_more_columns && !has_more_rows) return;
      column_pass = has_more_columns ? column_pass + 1 : 0;
      row_pass += !has_more_columns;
    }
  }

  // Each of the block's first threads fills the list of its own number.
  __device__ bool list_taps(TapLists<A>& taps, const A* box, int pass) const {
    const Pooling& sizes = this->sizes;
    const int list = threadIdx.x, slot = list % Tiling::kMostBins;
    if (list >= TapLists<A>::kLists || slot >= this->tiling.bins()) return false;
    const int64_t bin = this->tiling.first_bin() + slot;
    if (list < Tiling::kMostBins) {
      return taps.fill(list, binning.axis(box[2], box[4], sizes.bins_y, sizes.height),
                       bin / sizes.bins_x, this->features.row_stride, pass);
    }
    return taps.fill(list, binning.axis(box[1], box[3], sizes.bins_x, sizes.width),
                     bin % sizes.bins_x, this->features.column_stride, pass);
  }

  Binning binning;
};

template <class T, class Binning, class A = Wide<T>>
struct Average : AveragingKernel<T, Binning> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    const A* box = this->boxes + 5 * share.box;
    A sums[kChannelsPerThread] = {};
    if (const int64_t image = this->sizes.image_of(box); image >= 0) {
      const Planes planes = this->planes(share, image);
      this->for_each_pixel(share, box, [&](int64_t offset, A weight) {
        const T* pixel = this->features.data + offset;
        for (int i = 0; i < kChannelsPerThread; ++i) {
          sums[i] += weight * A(share.has(i) ? pixel[planes[i]] : T());
        }
      });
    }
    T results[kChannelsPerThread];
    for (int i = 0; i < kChannelsPerThread; ++i) results[i] = T(sums[i]);
    this->tiling.store(this->sizes, share, results, output);
  }

  T* output;
};

template <class T, class Binning, class A = Wide<T>>
struct Spread : AveragingKernel<A, Binning> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    const A* box = this->boxes + 5 * share.box;
    const int64_t image = this->sizes.image_of(box);
    if (image < 0) return;
    const Planes planes = this->planes(share, image);
    A gradients[kChannelsPerThread] = {};
    for (int i = 0; i < kChannelsPerThread; ++i) {
      if (share.has(i)) gradients[i] = d_output[share.pooled_index(this->sizes, i)];
    }
    this->for_each_pixel(share, box, [&](int64_t offset, A weight) {
      for (int i = 0; i < kChannelsPerThread; ++i) {
        if (share.has(i)) atomicAdd(sums + planes[i] + offset, weight * gradients[i]);
      }
    });
  }

  const T* d_output;
  A* sums;
};

template <class Binning>
void average_pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
                  Tensor& output) {
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    launch_over_bins(
        Average<T, Binning>{{{op, input, corners, output}, binning}, mutable_values<T>(output)});
  });
}

template <class Binning>
void average_pool_backward(const char* op, const Tensor& d_output, const Tensor& boxes,
                           const Binning& binning, Tensor& d_input) {
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  accumulate_into(d_input, [&](const Tensor& sums) {
    with_type(d_output, [&]<class T>(T) {
      launch_over_bins(Spread<T, Binning>{{{op, sums, corners, d_output}, binning},
                                          values<T>(d_output),
                                          mutable_values<Wide<T>>(sums)});
    });
  });
}

}  // namespace opgen_vision::cuda
