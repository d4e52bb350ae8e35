#include "../generated/kernels/roi_pool.h"

#include "../generated/kernels/_roi_pool_backward.h"
#include "../generated/kernels/_roi_pool_gather.h"
#include "pooling.cuh"

namespace opgen_vision::cuda {
namespace {

template <class T, class A = Wide<T>>
struct Maximum {
  DEVICE void operator()(int64_t index) const {
    const Bin<A> bin(sizes, boxes, index);
    A best = -INFINITY;
    int64_t where = -1;
    bool is_empty = true;
    bin.for_each_pixel(binning, [&](int64_t y, int64_t x, A) {
      const A value = *input.at(bin.image, bin.channel, y, x);
      is_empty = false;
      if (value > best) best = value, where = y * sizes.width + x;
    });
    output[index] = T(is_empty ? A(0) : best);
    argmax[index] = int32_t(where);
  }

  Pooling sizes;
  PixelBinning binning;
  Features<T> input;
  const A* boxes;
  T* output;
  int32_t* argmax;
};

template <class A>
struct Winners {
  // The index in contiguous features that a pooled value came from, or -1.
  DEVICE int64_t operator[](int64_t index) const {
    const Bin<A> bin(sizes, boxes, index);
    const int64_t pixel = argmax[index];
    return bin.image >= 0 && pixel >= 0 && pixel < sizes.pixels() ? bin.plane() + pixel : -1;
  }

  Pooling sizes;
  const A* boxes;
  const int32_t* argmax;
};

template <class T, class A = Wide<T>>
struct Scatter {
  DEVICE void operator()(int64_t index) const {
    const int64_t winner = winners[index];
    if (winner >= 0) atomic_add(sums + winner, A(d_output[index]));
  }

  Winners<A> winners;
  const T* d_output;
  A* sums;
};

template <class T, class A = Wide<T>>
struct Gather {
  DEVICE void operator()(int64_t index) const {
    const int64_t winner = winners[index];
    output[index] = winner >= 0 ? input[winner] : T(A(0));
  }

  Winners<A> winners;
  const T* input;
  T* output;
};

}  // namespace

void roi_pool(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
              double spatial_scale, Tensor& output, Tensor& argmax) {
  const Pooling sizes("roi_pool", input, output);
  const PixelBinning binning{spatial_scale, /*includes_end=*/true};
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    launch(output.numel(), Maximum<T>{sizes, binning, Features<T>(input), values<Wide<T>>(corners),
                                      mutable_values<T>(output), mutable_values<int32_t>(argmax)});
  });
}

void roi_pool_backward(const Tensor& d_output, const Tensor& boxes, const Tensor& argmax, int64_t,
                       int64_t, int64_t, Tensor& d_input) {
  const Pooling sizes("_roi_pool_backward", d_input, d_output);
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  accumulate_into(d_input, [&](const Tensor& sums) {
    with_type(d_output, [&]<class T>(T) {
      const Winners<Wide<T>> winners{sizes, values<Wide<T>>(corners), values<int32_t>(argmax)};
      launch(d_output.numel(),
             Scatter<T>{winners, values<T>(d_output), mutable_values<Wide<T>>(sums)});
    });
  });
}

void roi_pool_gather(const Tensor& input, const Tensor& boxes, const Tensor& argmax,
                     Tensor& output) {
  const Pooling sizes("_roi_pool_gather", input, output);
  const Tensor corners = converted(boxes, wide_dtype(input));
  with_type(input, [&]<class T>(T) {
    const Winners<Wide<T>> winners{sizes, values<Wide<T>>(corners), values<int32_t>(argmax)};
    launch(output.numel(), Gather<T>{winners, values<T>(input), mutable_values<T>(output)});
  });
}

}  // namespace opgen_vision::cuda
