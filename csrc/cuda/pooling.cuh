// The CUDA kernels that the four pooling ops share. A thread takes one pooled value.
#pragma once

#include "../common/regions.h"
#include "launch.cuh"

namespace opgen_vision::cuda {

template <class A>
struct Bin {
  DEVICE Bin(const Pooling& sizes, const A* boxes, int64_t index)
      : sizes(sizes),
        bin(index % sizes.bins()),
        channel(sizes.input_channel(index / sizes.bins() % sizes.channels, bin)),
        box(boxes + index / sizes.bins() / sizes.channels * 5),
        image(sizes.image_of(box)) {}

  // Calls `visit(y, x, weight)`. A box that names no image has no pixels.
  template <class Binning, class Visit>
  DEVICE void for_each_pixel(const Binning& binning, const Visit& visit) const {
    if (image < 0) return;
    const auto rows = binning.axis(box[2], box[4], sizes.bins_y, sizes.height);
    const auto columns = binning.axis(box[1], box[3], sizes.bins_x, sizes.width);
    const int64_t bin_x = bin % sizes.bins_x;
    rows.for_each_tap(bin / sizes.bins_x, [&](int64_t y, A row_weight) {
      columns.for_each_tap(bin_x, [&](int64_t x, A weight) { visit(y, x, row_weight * weight); });
    });
  }

  // Where the bin's channel starts in contiguous features.
  DEVICE int64_t plane() const { return (image * sizes.input_channels + channel) * sizes.pixels(); }

  const Pooling& sizes;
  int64_t bin, channel;
  const A* box;
  int64_t image;
};

template <class T, class Binning, class A = Wide<T>>
struct Average {
  DEVICE void operator()(int64_t index) const {
    const Bin<A> bin(sizes, boxes, index);
    A sum = 0;
    bin.for_each_pixel(binning, [&](int64_t y, int64_t x, A weight) {
      sum += weight * A(*input.at(bin.image, bin.channel, y, x));
    });
    output[index] = T(sum);
  }

  Pooling sizes;
  Binning binning;
  Features<T> input;
  const A* boxes;
  T* output;
};

template <class T, class Binning, class A = Wide<T>>
struct Spread {
  DEVICE void operator()(int64_t index) const {
    const Bin<A> bin(sizes, boxes, index);
    const A gradient = d_output[index];
    bin.for_each_pixel(binning, [&](int64_t y, int64_t x, A weight) {
      atomic_add(sums + bin.plane() + y * sizes.width + x, weight * gradient);
    });
  }

  Pooling sizes;
  Binning binning;
  const T* d_output;
  const A* boxes;
  A* sums;
};

// Calls `add(sums)` on zeros of at least float32, which then become `d_input`.
template <class Add>
void accumulate_into(Tensor& d_input, const Add& add) {
  const bool is_wide = d_input.scalar_type() == wide_dtype(d_input);
  Tensor sums = is_wide ? d_input : stable::new_empty(d_input, d_input.sizes(), ScalarType::Float);
  stable::zero_(sums);
  add(sums);
  if (!is_wide) stable::copy_(d_input, sums);
}

template <class Binning>
void average_pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
                  Tensor& output) {
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    launch(output.numel(), Average<T, Binning>{{op, input, output},
                                               binning,
                                               Features<T>(input),
                                               values<Wide<T>>(corners),
                                               mutable_values<T>(output)});
  });
}

template <class Binning>
void average_pool_backward(const char* op, const Tensor& d_output, const Tensor& boxes,
                           const Binning& binning, Tensor& d_input) {
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  accumulate_into(d_input, [&](const Tensor& sums) {
    with_type(d_output, [&]<class T>(T) {
      launch(d_output.numel(), Spread<T, Binning>{{op, d_input, d_output},
                                                  binning,
                                                  values<T>(d_output),
                                                  values<Wide<T>>(corners),
                                                  mutable_values<Wide<T>>(sums)});
    });
  });
}

}  // namespace opgen_vision::cuda
