// First a bit for each pair of boxes says whether the better one would suppress the other. Then
// one launch for each 64 boxes, best first, settles them and passes their bits on.
#include "../generated/kernels/nms.h"

#include "../common/suppression.h"
#include "../generated/kernels/batched_nms.h"
#include "launch.cuh"

namespace opgen_vision::cuda {
namespace {

constexpr int kWord = 64;

template <class A>
struct Compare {
  DEVICE static A area(const A* box) { return rounded_product(box[2] - box[0], box[3] - box[1]); }

  // Neighbouring threads take the same word of rivals, so they read the same boxes.
  DEVICE void operator()(int64_t index) const {
    const int64_t word = index / count, rank = index % count;
    if (word < rank / kWord) return;
    const int64_t own_index = order[rank];
    const A* own = boxes + 4 * own_index;
    const A a[4] = {own[0], own[1], own[2], own[3]};
    uint64_t bits = 0;
    const int64_t last = smaller(count, (word + 1) * kWord);
    for (int64_t rival = larger(word * kWord, rank + 1); rival < last; ++rival) {
      if (groups && groups[order[rival]] != groups[own_index]) continue;
      const A* b = boxes + 4 * order[rival];
      const A width = larger(A(0), smaller(a[2], b[2]) - larger(a[0], b[0]));
      const A height = larger(A(0), smaller(a[3], b[3]) - larger(a[1], b[1]));
      const A shared = rounded_product(width, height);
      bits |= uint64_t{shared / (area(a) + area(b) - shared) > threshold} << rival % kWord;
    }
    suppresses[index] = bits;
  }

  const A* boxes;
  const int64_t* order;
  const int64_t* groups;  // or null
  int64_t count;
  A threshold;
  uint64_t* suppresses;  // [word][rank]
};

struct Settle {
  // Each thread settles the word for itself, which spares a barrier.
  DEVICE void operator()(int64_t index) const {
    const int64_t later = word + index, first = word * kWord;
    uint64_t dropped = suppressed[word], passed_on = 0;
    for (int64_t bit = 0; bit < smaller<int64_t>(kWord, count - first); ++bit) {
      const uint64_t own = suppresses[word * count + first + bit];
      const uint64_t others = suppresses[later * count + first + bit];
      const bool stays = (dropped >> bit & 1) == 0;
      if (stays) dropped |= own, passed_on |= others;
      if (index == 0) is_kept[first + bit] = stays;
    }
    if (index > 0) suppressed[later] |= passed_on;
  }

  const uint64_t* suppresses;
  int64_t count, word;
  uint64_t* suppressed;
  bool* is_kept;
};

Tensor selected(const Tensor& tensor, const Tensor& mask) {
  std::array<StableIValue, 2> stack{stable::detail::from(tensor), stable::detail::from(mask)};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::masked_select", "", stack.data(), TORCH_ABI_VERSION));
  return stable::detail::to<Tensor>(stack[0]);
}

Tensor keep_best(const Tensor& boxes, const Tensor& scores, const int64_t* groups,
                 double threshold) {
  const Tensor order = ranking(scores);
  const Tensor corners = converted(boxes, wide_dtype(boxes));
  const int64_t count = order.numel(), words = divide_up(count, kWord);
  const Tensor suppresses = stable::new_empty(order, {words, count});
  const Tensor suppressed = stable::new_zeros(order, {words});
  const Tensor is_kept = stable::new_empty(order, {count}, ScalarType::Bool);
  with_wide_type(corners, [&]<class A>(A) {
    launch(words * count,
           Compare<A>{values<A>(corners), values<int64_t>(order), groups, count,
                      rounded_down<A>(threshold), mutable_values<uint64_t>(suppresses)});
  });
  for (int64_t word = 0; word < words; ++word) {
    launch(words - word,
           Settle{values<uint64_t>(suppresses), count, word, mutable_values<uint64_t>(suppressed),
                  mutable_values<bool>(is_kept)});
  }
  return selected(order, is_kept);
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

}  // namespace opgen_vision::cuda
