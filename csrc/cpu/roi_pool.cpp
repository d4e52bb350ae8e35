#include "../generated/kernels/roi_pool.h"

#include <algorithm>

#include "../generated/kernels/_roi_pool_backward.h"
#include "../generated/kernels/_roi_pool_gather.h"
#include "../generated/kernels/_roi_pool_values.h"
#include "pooling.h"
#include "taps.h"
#include "tasks.h"

namespace opgen_vision::cpu {
namespace {

constexpr int64_t kChannelsPerTask = 8;

// The channels of one image that a task owns, and the pooled values that point into them.
struct Slab {
  // Calls `visit(pooled index, index in the slab)`; the second is -1 where a bin had no maximum.
  template <class Visit>
  void for_each_bin(const Visit& visit) const {
    const int64_t bins = sizes.bins();
    const int64_t pixels = sizes.pixels();
    bool is_valid = true;
    for (const int64_t box : boxes) {
      int64_t index = (box * sizes.channels + channel) * bins;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        for (int64_t bin = 0; bin < bins; ++bin, ++index) {
          const int64_t pixel = argmax[index];
          is_valid &= pixel >= -1 && pixel < pixels;
          visit(index, pixel >= 0 && pixel < pixels ? lane * pixels + pixel : -1);
        }
      }
    }
    if (!is_valid) has_stray_index = true;
  }

  const Pooling& sizes;
  const std::vector<int64_t>& boxes;
  const int32_t* argmax;
  std::atomic<bool>& has_stray_index;
  int64_t channel, lanes;
  int64_t start;  // in the features
};

template <class A, class Run>
void for_each_slab(const Pooling& sizes, const Tensor& boxes, const Tensor& argmax,
                   const Run& run) {
  const Tensor corners = converted(boxes, sizeof(A) == 8 ? ScalarType::Double : ScalarType::Float);
  const auto boxes_of = boxes_by_image(sizes, values<A>(corners));
  const int32_t* indices = values<int32_t>(argmax);
  const int64_t blocks = divide_up(sizes.channels, kChannelsPerTask);
  const int64_t work = argmax.numel() + sizes.images * sizes.channels * sizes.pixels();
  std::atomic<bool> has_stray_index = false;
  run_tasks<Scratch<A>>(sizes.images * blocks, work, [&](int64_t task, Scratch<A>& scratch) {
    const int64_t image = task / blocks;
    const int64_t channel = task % blocks * kChannelsPerTask;
    run(Slab{sizes, boxes_of[image], indices, has_stray_index, channel,
             smaller(kChannelsPerTask, sizes.channels - channel),
             (image * sizes.channels + channel) * sizes.pixels()},
        scratch);
  });
  if (has_stray_index) fail("opgen_vision::", sizes.op, ": argmax points outside the image");
}

}  // namespace

void roi_pool(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
              double spatial_scale, Tensor& output, Tensor& argmax) {
  max_pool("roi_pool", input, boxes, {spatial_scale, /*includes_end=*/true}, output, &argmax);
}

void roi_pool_values(const Tensor& input, const Tensor& boxes, IntArrayRef /*output_size*/,
                     double spatial_scale, Tensor& output) {
  max_pool("roi_pool", input, boxes, {spatial_scale, /*includes_end=*/true}, output, nullptr);
}

void roi_pool_backward(const Tensor& d_output, const Tensor& boxes, const Tensor& argmax, int64_t,
                       int64_t, int64_t, Tensor& d_input) {
  const Pooling sizes("_roi_pool_backward", d_input, d_output);
  prefer_huge_pages(d_input);
  with_type(d_output, [&]<class T>(T) {
    using A = Wide<T>;
    const T* source = values<T>(d_output);
    T* target = mutable_values<T>(d_input);
    for_each_slab<A>(sizes, boxes, argmax, [&](const Slab& slab, Scratch<A>& scratch) {
      const int64_t count = slab.lanes * sizes.pixels();
      constexpr bool kIsWide = std::is_same_v<T, A>;
      A* sums = kIsWide ? reinterpret_cast<A*>(target + slab.start) : scratch.reserve(count);
      std::fill_n(sums, count, A(0));
      slab.for_each_bin([&](int64_t index, int64_t pixel) {
        if (pixel >= 0) sums[pixel] += A(source[index]);
      });
      if (!kIsWide) std::copy_n(sums, count, target + slab.start);
    });
  });
}

void roi_pool_gather(const Tensor& input, const Tensor& boxes, const Tensor& argmax,
                     Tensor& output) {
  const Pooling sizes("_roi_pool_gather", input, output);
  prefer_huge_pages(output);
  with_type(input, [&]<class T>(T) {
    const T* source = values<T>(input);
    T* target = mutable_values<T>(output);
    for_each_slab<Wide<T>>(sizes, boxes, argmax, [&](const Slab& slab, auto&) {
      slab.for_each_bin([&](int64_t index, int64_t pixel) {
        target[index] = pixel < 0 ? T(0) : source[slab.start + pixel];
      });
    });
  });
}

}  // namespace opgen_vision::cpu
