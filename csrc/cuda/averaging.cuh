// The ops that average over a bin. A block lists the rows and columns that each of its bins reads,
// once for all channels.
#pragma once

#include "tiling.cuh"

namespace opgen_vision::cuda {

// A list for each row of bins, then for each column. A longer list is taken in several passes.
template <class A>
struct TapLists {
  static constexpr int kLength = 8;
  static constexpr int kLists = 2 * Tiling::kMostBins;

  struct alignas(2 * sizeof(A)) Tap {
    int offset;
    A weight;
  };

  // Neighbouring samples share pixels, which are listed once. Returns whether more are left.
  template <class Axis>
  __device__ bool fill(int list, const Axis& axis, int bin, int stride, int pass) {
    int count = -pass * kLength, last = -1, before_last = -1;
    axis.for_each_tap(bin, [&](int pixel, A weight) {
      const bool is_new = pixel != last && pixel != before_last;
      if (is_new) before_last = last, last = pixel, ++count;
      const int place = count - (pixel == last ? 1 : 2);
      if (place < 0 || place >= kLength) return;
      Tap& tap = taps[place][list];
      tap = {pixel * stride, is_new ? weight : tap.weight + weight};
    });
    counts[list] = smaller(count, kLength);
    return count > kLength;
  }

  Tap taps[kLength][kLists];
  int counts[kLists];
};

template <class T, class Binning, class A = Wide<T>>
struct AveragingKernel : PoolingKernel<T> {
  // Calls `visit(offset in a plane, weight)`. Every thread of the block must call this.
  template <class Visit>
  __device__ void for_each_pixel(const Share& share, const A* box, const Visit& visit) const {
    __shared__ TapLists<A> lists;
    const unsigned across = this->sizes.bins_x, bins = this->tiling.bins();
    const unsigned first_row = this->tiling.first_bin() / across;
    const unsigned first_column = this->tiling.first_bin() % across;
    const unsigned rows = (first_column + bins - 1) / across + 1;
    // Each of the first threads fills the list of its own number.
    const bool lists_row = threadIdx.x < rows,
               lists_any = threadIdx.x < rows + smaller(bins, across);
    const unsigned own_row = share.bin / across - first_row,
                   own_column = rows + share.slot % across;

    for (int row_pass = 0, column_pass = 0;;) {
      const bool has_more =
          lists_any &&
          fill(lists, box, lists_row,
               lists_row ? first_row + threadIdx.x : (first_column + threadIdx.x - rows) % across,
               lists_row ? row_pass : column_pass);
      const bool has_more_columns = __syncthreads_or(has_more && !lists_row);
      const int height = share.has(0) ? lists.counts[own_row] : 0;
#pragma unroll 1
      for (int i = 0; i < height; ++i) {
        const auto row = lists.taps[i][own_row];
#pragma unroll 1
        for (int j = 0; j < lists.counts[own_column]; ++j) {
          const auto column = lists.taps[j][own_column];
          visit(row.offset + column.offset, row.weight * column.weight);
        }
      }
      const bool has_more_rows = __syncthreads_or(has_more && lists_row);
      if (!has_more_columns && !has_more_rows) return;
      column_pass = has_more_columns ? column_pass + 1 : 0;
      row_pass += !has_more_columns;
    }
  }

  __device__ bool fill(TapLists<A>& lists, const A* box, bool is_row, int bin, int pass) const {
    const int stride = is_row ? this->features.row_stride : this->features.column_stride;
    return lists.fill(threadIdx.x, this->sizes.axis(binning, box, is_row), bin, stride, pass);
  }

  Binning binning;
};

template <class T, class Binning, class A = Wide<T>>
struct Average : AveragingKernel<T, Binning> {
  __device__ void operator()() const {
    const Share share = this->tiling.share(this->sizes);
    const A* box = this->boxes + 5 * share.box;
    A sums[kChannelsPerThread] = {};
    const auto planes =
        this->planes(this->features.data, share, checked_image_of(this->sizes, box));
    this->for_each_pixel(share, box, [&](int offset, A weight) {
      for (int i = 0; i < kChannelsPerThread; ++i) sums[i] += weight * A(planes.at[i][offset]);
    });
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
    const auto planes = this->planes(sums, share, checked_image_of(this->sizes, box));
    A gradients[kChannelsPerThread] = {};
    share.for_each(this->sizes, d_output, [&](int i, T gradient) { gradients[i] = gradient; });
    this->for_each_pixel(share, box, [&](int offset, A weight) {
      for (int i = 0; i < kChannelsPerThread; ++i) {
        if (share.has(i)) add_atomically(planes.at[i] + offset, weight * gradients[i]);
      }
    });
  }

  const T* d_output;
  A* sums;
};

template <class Binning>
void average_pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
                  Tensor& output) {
  const Tensor corners = converted(boxes, wide_dtype(input)), near = with_near_pixels(input);
  with_type(input, [&]<class T>(T) {
    launch_over_bins(
        Average<T, Binning>{{{op, near, corners, output}, binning}, mutable_values<T>(output)});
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
