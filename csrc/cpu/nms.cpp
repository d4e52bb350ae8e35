// Boxes that lie near each other share a block, so a kept box meets only the few blocks that it
// touches, and each of those in a few vector steps.
#include "../generated/kernels/nms.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "../common/suppression.h"
#include "../generated/kernels/batched_nms.h"
#include "isa.h"
#include "ranking.h"

namespace opgen_vision::cpu {
namespace {

constexpr int kBlockSize = 32;
constexpr int64_t kBlocksPerRun = 8;

// An empty slot is all zeros, and whether it is suppressed is never asked.
template <class A>
struct alignas(64) Block {
  A x1[kBlockSize], y1[kBlockSize], x2[kBlockSize], y2[kBlockSize], area[kBlockSize];
  IntegerLike<A> is_suppressed[kBlockSize];
};

template <class A>
using Blocks = std::vector<Block<A>>;

}  // namespace
}  // namespace opgen_vision::cpu

#define ISA_BODY "nms.inc"
#include "for_each_isa.h"

namespace opgen_vision::cpu {
namespace {

template <class A>
struct Bounds {
  void include(A left, A top, A right, A bottom) {
    x1 = smaller(x1, left), y1 = smaller(y1, top);
    x2 = larger(x2, right), y2 = larger(y2, bottom);
  }

  bool touches(const Bounds& other) const {
    return (other.x1 <= x2) & (other.y1 <= y2) & (other.x2 >= x1) & (other.y2 >= y1);
  }

  A x1 = INFINITY, y1 = INFINITY, x2 = -INFINITY, y2 = -INFINITY;
};

// To overlap a box by more than the threshold, a rival must cover that share of each side. So it
// touches this smaller box, which is inverted past a half.
template <class A>
Bounds<A> core_of(const A* box, A threshold) {
  const A width = box[2] - box[0], height = box[3] - box[1];
  // The margins allow for rounding, which is coarse in an area that all but underflows.
  const A share = width * height * threshold > A(1e-30) ? A(0.99) * threshold : 0;
  return {box[0] + share * width, box[1] + share * height, box[2] - share * width,
          box[3] - share * height};
}

// Boxes that compete, best first.
template <class A>
struct Rivals {
  size_t size() const { return indices.size(); }
  const A* operator[](size_t rank) const { return corners + 4 * indices[rank]; }

  const A* corners;
  std::span<const int64_t> indices;
};

// A slot for each box, by a counting sort on the cell of a grid that holds its first corner.
template <class A>
std::vector<int64_t> slots_by_place(const Rivals<A>& boxes) {
  Bounds<A> extent;
  for (size_t rank = 0; rank < boxes.size(); ++rank) {
    const A* box = boxes[rank];
    if (std::isfinite(box[0] + box[1])) extent.include(box[0], box[1], box[0], box[1]);
  }
  const int64_t strips = 1 + int64_t(std::sqrt(boxes.size() / double{kBlockSize}));
  const int64_t cells_per_strip = 4 * strips;
  const auto cell = [](A value, A low, A high, int64_t count) {
    const A position = (value - low) / (high - low) * A(count);
    return position > 0 ? int64_t(smaller(position, A(count - 1))) : 0;
  };
  std::vector<int64_t> slots, starts(strips * cells_per_strip + 1);
  slots.reserve(boxes.size());
  for (size_t rank = 0; rank < boxes.size(); ++rank) {
    const A* box = boxes[rank];
    slots.push_back(cell(box[1], extent.y1, extent.y2, strips) * cells_per_strip +
                    cell(box[0], extent.x1, extent.x2, cells_per_strip));
    ++starts[slots.back() + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t& slot : slots) slot = starts[slot]++;
  return slots;
}

template <class A>
void mark_kept(const Rivals<A>& boxes, A threshold, Isa chosen, std::vector<bool>& is_kept) {
  const std::vector<int64_t> slots = slots_by_place(boxes);
  const int64_t block_count = divide_up(boxes.size(), kBlockSize);
  Blocks<A> blocks(block_count);
  std::vector<Bounds<A>> of_block(block_count), of_run(divide_up(block_count, kBlocksPerRun));
  for (size_t rank = 0; rank < boxes.size(); ++rank) {
    const A* box = boxes[rank];
    const int64_t index = slots[rank] / kBlockSize, lane = slots[rank] % kBlockSize;
    Block<A>& block = blocks[index];
    block.x1[lane] = box[0], block.y1[lane] = box[1];
    block.x2[lane] = box[2], block.y2[lane] = box[3];
    block.area[lane] = (box[2] - box[0]) * (box[3] - box[1]);
    of_block[index].include(box[0], box[1], box[2], box[3]);
    of_run[index / kBlocksPerRun].include(box[0], box[1], box[2], box[3]);
  }

  const bool reaches_all = threshold < 0;  // then even an overlap of 0 suppresses
  std::vector<int64_t> near_runs(of_run.size() + 1), near(block_count + 1);
  for (size_t rank = 0; rank < boxes.size(); ++rank) {
    if (blocks[slots[rank] / kBlockSize].is_suppressed[slots[rank] % kBlockSize]) continue;
    is_kept[boxes.indices[rank]] = true;
    const Bounds<A> core = core_of(boxes[rank], threshold);
    size_t runs = 0, count = 0;  // both lists grow without a branch, which would be mispredicted
    for (size_t run = 0; run < of_run.size(); ++run) {
      near_runs[runs] = run * kBlocksPerRun;
      runs += reaches_all | of_run[run].touches(core);
    }
    for (const int64_t first : std::span(near_runs).first(runs)) {
      for (int64_t index = first; index < smaller(first + kBlocksPerRun, block_count); ++index) {
        near[count] = index;
        count += reaches_all | of_block[index].touches(core);
      }
    }
    CALL_WITH_ISA(chosen, suppress(blocks, slots[rank], {near.data(), count}, threshold));
  }
}

Tensor keep_best(const Tensor& boxes, const Tensor& scores, const int64_t* groups,
                 double threshold) {
  const std::vector<int64_t> ranked = ranking(scores);
  const auto by_group = [&](int64_t a, int64_t b) { return groups && groups[a] < groups[b]; };
  std::vector<int64_t> reordered(ranked.begin(), groups ? ranked.end() : ranked.begin());
  std::stable_sort(reordered.begin(), reordered.end(), by_group);
  const std::span<const int64_t> grouped = groups ? reordered : ranked;

  const Tensor corners = converted(boxes, wide_dtype(boxes));
  const Isa chosen = isa();
  std::vector<bool> is_kept(ranked.size());
  with_wide_type(corners, [&]<class A>(A) {
    for (auto first = grouped.begin(); first != grouped.end();) {
      const auto last = std::upper_bound(first, grouped.end(), *first, by_group);
      mark_kept({values<A>(corners), {first, last}}, rounded_down<A>(threshold), chosen, is_kept);
      first = last;
    }
  });
  const Tensor keep = stable::new_empty(scores, {std::count(is_kept.begin(), is_kept.end(), true)},
                                        ScalarType::Long);
  std::copy_if(ranked.begin(), ranked.end(), mutable_values<int64_t>(keep),
               [&](int64_t index) { return is_kept[index]; });
  return keep;
}

}  // namespace

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  return keep_best(boxes, scores, nullptr, iou_threshold);
}

Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& idxs,
                   double iou_threshold) {
  const Tensor groups = converted(idxs, ScalarType::Long);
  return keep_best(boxes, scores, values<int64_t>(groups), iou_threshold);
}

}  // namespace opgen_vision::cpu
