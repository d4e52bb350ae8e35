// A task is some boxes of one image, for one block of channels. Where boxes read the same pixels
// many times, it packs those pixels first; elsewhere it reads the input as it lies.
#include "pooling.h"

#include <algorithm>

#include "packed.h"
#include "tasks.h"

#define ISA_BODY "pooling.inc"
#include "for_each_isa.h"

namespace opgen_vision::cpu {
namespace {

template <class T, bool kIsMax>
class Pool {
 public:
  using A = Wide<T>;

  Pool(const Pooling& sizes, const Taps<A>& taps, const Tensor& input, T* output, int32_t* argmax)
      : sizes_(sizes), taps_(taps), input_(input), output_(output), argmax_(argmax) {}

  void run() const {
    std::vector<int64_t> images;
    for (int64_t image = 0; image < sizes_.images; ++image) {
      if (!taps_.boxes_of[image].empty()) images.push_back(image);
    }
    const int64_t blocks = divide_up(sizes_.channels, kLanes<A>);
    const int64_t pairs = blocks * images.size();
    const int64_t work = (taps_.reads + sizes_.boxes * sizes_.bins()) * sizes_.channels;
    const int64_t parts = pairs > 0 ? divide_up(thread_count(work), pairs) : 0;
    run_tasks<State>(pairs * parts, work, [&](int64_t task, State& state) {
      const int64_t image = images[task / parts / blocks];
      const std::span<const int64_t> all = taps_.boxes_of[image];
      const size_t first = all.size() * (task % parts) / parts;
      const size_t last = all.size() * (task % parts + 1) / parts;
      const int64_t channel = task / parts % blocks * kLanes<A>;
      const Task next{image, channel, smaller<int64_t>(kLanes<A>, sizes_.channels - channel),
                      all.subspan(first, last - first)};
      const Window& window = taps_.windows[image];
      const bool packs = sizes_.planes == 1 && next.lanes >= kChannelsWorthPacking &&
                         window.area() > 0 && window.reads / parts > window.area() / 2;
      packs ? run_packed(next, state) : run_in_place(next);
    });
  }

 private:
  struct Task {
    int64_t image, channel, lanes;
    std::span<const int64_t> boxes;
  };

  struct State {
    Scratch<A> block, tile;
    Scratch<IntegerLike<A>> argmax;
  };

  int64_t output_index(const Task& task, int64_t box) const {
    return (box * sizes_.channels + task.channel) * sizes_.bins();
  }

  void run_packed(const Task& task, State& state) const {
    const Packed<A> block = packed(task, state.block);
    const int64_t bins = sizes_.bins();
    A* tile = state.tile.reserve(bins * kLanes<A>);
    IntegerLike<A>* where = argmax_ ? state.argmax.reserve(bins * kLanes<A>) : nullptr;
    for (const int64_t box : task.boxes) {
      const int64_t index = output_index(task, box), share = task.lanes * sizes_.bins_x;
      for (int64_t bin_y = 0; bin_y < sizes_.bins_y; ++bin_y) {
        const int64_t at = bin_y * sizes_.bins_x * kLanes<A>;
        // The results' memory arrives while they are computed.
        prefetch(output_ + index + bin_y * share, share);
        if constexpr (!kIsMax) {
          CALL_WITH_ISA(isa_, average_bins(sizes_, taps_, box, bin_y, block, tile + at));
        } else if (argmax_) {
          prefetch(argmax_ + index + bin_y * share, share);
          CALL_WITH_ISA(isa_,
                        max_bins<true>(sizes_, taps_, box, bin_y, block, tile + at, where + at));
        } else {
          CALL_WITH_ISA(isa_, max_bins<false>(sizes_, taps_, box, bin_y, block, tile + at, where));
        }
      }
      transpose(tile, kLanes<A>, 1, bins, task.lanes, output_ + index, bins);
      if (argmax_) transpose(where, kLanes<A>, 1, bins, task.lanes, argmax_ + index, bins);
    }
  }

  Packed<A> packed(const Task& task, Scratch<A>& scratch) const {
    const Window& window = taps_.windows[task.image];
    const Packed<A> block{scratch.reserve(window.area() * kLanes<A>), window.top, window.left,
                          window.width()};
    if (task.lanes < kLanes<A>) std::fill_n(block.data, window.area() * kLanes<A>, A(0));
    for (int64_t y = window.top; y < window.bottom; ++y) {
      for (int64_t lane = 0; lane < task.lanes; lane += 4) {
        const int64_t lanes = smaller<int64_t>(4, task.lanes - lane);
        const T* row = input_.at(task.image, task.channel + lane, y, window.left);
        // These are more streams than the processor follows on its own.
        for (int64_t i = 0; i < lanes && input_.column_stride == 1 && y + 1 < window.bottom; ++i) {
          prefetch(row + i * input_.channel_stride + input_.row_stride, window.width());
        }
        transpose(row, input_.channel_stride, input_.column_stride, lanes, window.width(),
                  block.at(y, window.left) + lane, kLanes<A>);
      }
    }
    return block;
  }

  // Bins come first, so that the channels which one bin reads stay in the cache.
  void run_in_place(const Task& task) const {
    for (int64_t bin = 0; bin < sizes_.bins(); ++bin) {
      for (const int64_t box : task.boxes) pool_bin(task, box, bin);
    }
  }

  void pool_bin(const Task& task, int64_t box, int64_t bin) const {
    const auto rows = taps_.rows(box, bin / sizes_.bins_x);
    const auto columns = taps_.columns(box, bin % sizes_.bins_x);
    const int64_t channel = sizes_.input_channel(task.channel, bin);
    for (int64_t lane = 0; lane < task.lanes; ++lane) {
      A result = kIsMax && !rows.empty() && !columns.empty() ? -INFINITY : 0;
      int64_t where = -1;
      for (const Tap<A>& row : rows) {
        const T* pixels = input_.at(task.image, channel + lane * sizes_.planes, row.index, 0);
        A sum = 0;
        for (const Tap<A>& column : columns) {
          const A value = pixels[column.index * input_.column_stride];
          sum += column.weight * value;
          if (kIsMax && value > result) {
            result = value;
            where = row.index * sizes_.width + column.index;
          }
        }
        if (!kIsMax) result += row.weight * sum;
      }
      const int64_t index = output_index(task, box) + lane * sizes_.bins() + bin;
      output_[index] = T(result);
      if (kIsMax && argmax_) argmax_[index] = int32_t(where);
    }
  }

  const Pooling& sizes_;
  const Taps<A>& taps_;
  const Features<T> input_;
  T* const output_;
  int32_t* const argmax_;  // or null
  const Isa isa_ = isa();
};

template <bool kIsMax, class Binning>
void pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
          Tensor& output, int32_t* argmax) {
  const Pooling sizes(op, input, output);
  const Tensor corners = converted(boxes, wide_dtype(input));
  prefer_huge_pages(output);
  with_type(input, [&]<class T>(T) {
    const Taps<Wide<T>> taps(sizes, values<Wide<T>>(corners), binning);
    Pool<T, kIsMax>(sizes, taps, input, mutable_values<T>(output), argmax).run();
  });
}

}  // namespace

template <class Binning>
void average_pool(const char* op, const Tensor& input, const Tensor& boxes, const Binning& binning,
                  Tensor& output) {
  pool<false>(op, input, boxes, binning, output, nullptr);
}

template void average_pool(const char*, const Tensor&, const Tensor&, const AlignBinning&, Tensor&);
template void average_pool(const char*, const Tensor&, const Tensor&, const PixelBinning&, Tensor&);

void max_pool(const char* op, const Tensor& input, const Tensor& boxes, const PixelBinning& binning,
              Tensor& output, const Tensor* argmax) {
  if (argmax) prefer_huge_pages(*argmax);
  pool<true>(op, input, boxes, binning, output,
             argmax ? mutable_values<int32_t>(*argmax) : nullptr);
}

}  // namespace opgen_vision::cpu
