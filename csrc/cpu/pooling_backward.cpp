// A task owns some channels of one image's gradient, and adds the boxes to them in their order.
// So there are no atomics, and the bits are the same for any number of threads.
#include <algorithm>

#include "packed.h"
#include "pooling.h"
#include "tasks.h"

#define ISA_BODY "pooling_backward.inc"
#include "for_each_isa.h"

namespace opgen_vision::cpu {
namespace {

template <class T, int Lanes, class A = Wide<T>>
void spread(const Pooling& sizes, const Taps<A>& taps, const T* d_output, T* d_input,
            bool is_cleared) {
  struct State {
    Scratch<A> block, tile;
  };
  const Isa chosen = isa();
  const int64_t blocks = divide_up(sizes.channels, Lanes);
  const int64_t bins = sizes.planes == 1 ? sizes.bins() : 1;  // that feed one input channel
  const int64_t lane_stride = sizes.planes * sizes.pixels();
  const int64_t work = taps.reads * sizes.channels + sizes.images * sizes.channels * lane_stride;

  run_tasks<State>(sizes.images * blocks * sizes.planes, work, [&](int64_t task, State& state) {
    const int64_t image = task / sizes.planes / blocks;
    const int64_t channel = task / sizes.planes % blocks * Lanes;
    const int64_t first_bin = task % sizes.planes;
    const int64_t lanes = smaller<int64_t>(Lanes, sizes.channels - channel);
    const Window& window = taps.windows[image];
    T* target = d_input + (image * sizes.input_channels + sizes.input_channel(channel, first_bin)) *
                              sizes.pixels();
    for (int64_t lane = 0; lane < lanes && !is_cleared && window.area() < sizes.pixels(); ++lane) {
      std::fill_n(target + lane * lane_stride, sizes.pixels(), T(0));
    }
    if (window.area() == 0) return;

    const Packed<A, Lanes> block{state.block.reserve(window.area() * Lanes), window.top,
                                 window.left, window.width()};
    A* tile = state.tile.reserve(bins * Lanes);
    std::fill_n(block.data, window.area() * Lanes, A(0));
    std::fill_n(tile, bins * Lanes, A(0));
    for (const int64_t box : taps.boxes_of[image]) {
      const T* source = d_output + (box * sizes.channels + channel) * sizes.bins() + first_bin;
      transpose(source, sizes.bins(), 1, lanes, bins, tile, Lanes);
      CALL_WITH_ISA(chosen, spread_bins(sizes, taps, box, first_bin, bins, tile, block));
    }
    for (int64_t y = window.top; y < window.bottom; ++y) {
      T* row = target + y * sizes.width + window.left;
      for (int64_t lane = 0; lane < lanes; lane += 4) {
        transpose(block.at(y, window.left) + lane, Lanes, 1, window.width(),
                  smaller<int64_t>(4, lanes - lane), row + lane * lane_stride, lane_stride);
      }
    }
  });
}

}  // namespace

template <class Binning>
void average_pool_backward(const char* op, const Tensor& d_output, const Tensor& boxes,
                           const Binning& binning, Tensor& d_input) {
  const Pooling sizes(op, d_input, d_output);
  const Tensor corners = converted(boxes, wide_dtype(d_output));
  prefer_huge_pages(d_input);
  with_type(d_output, [&]<class T>(T) {
    const Taps<Wide<T>> taps(sizes, values<Wide<T>>(corners), binning);
    // With few boxes, clearing is nearly all the work, and one sweep is quicker than many memsets.
    int64_t reached = 0;
    for (const Window& window : taps.windows) reached += window.area();
    const bool is_sparse = 2 * reached < sizes.images * sizes.pixels();
    if (is_sparse) stable::zero_(d_input);
    const auto run =
        sizes.channels < kChannelsWorthPacking ? spread<T, 1> : spread<T, kLanes<Wide<T>>>;
    run(sizes, taps, values<T>(d_output), mutable_values<T>(d_input), is_sparse);
  });
}

template void average_pool_backward(const char*, const Tensor&, const Tensor&, const AlignBinning&,
                                    Tensor&);
template void average_pool_backward(const char*, const Tensor&, const Tensor&, const PixelBinning&,
                                    Tensor&);

}  // namespace opgen_vision::cpu
