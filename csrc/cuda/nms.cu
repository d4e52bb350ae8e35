// Boxes are settled a slab at a time, best first, in two launches. The first compares each box of
// the slab with the boxes kept so far, and with the better ones of the slab. The second, one
// block, follows those bits and appends the boxes that stay. So no mask is larger than a slab's.
#include "../generated/kernels/nms.h"

#include <array>

#include "../common/suppression.h"
#include "../generated/kernels/batched_nms.h"
#include "launch.cuh"

namespace opgen_vision::cuda {
namespace {

constexpr int kSlab = 4096;

struct Progress {
  // A bit for each of the 32 boxes of `word` that would suppress the box at `place`.
  __device__ unsigned& rivals(int word, int place) const {
    return bits[(1 + word) * pitch + place];
  }
  // Whether a box that an earlier slab kept suppresses it.
  __device__ unsigned& is_dropped(int place) const { return bits[place]; }

  unsigned* bits;
  int pitch;
  int64_t* kept;
  int64_t* kept_count;
};

struct Slab {
  const int64_t* indices;
  int count;
};

// torch's GPU sort goes by a NaN's bits, so one with its sign set would rank last.
template <class T, class A = Wide<T>>
struct Prepare {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
    if (index == 0) *progress.kept_count = 0;
    if (index < progress.pitch) progress.is_dropped(int(index)) = false;
    if (index < count) keys[index] = std::isnan(A(scores[index])) ? T(A(NAN)) : scores[index];
  }

  Progress progress;
  const T* scores;
  T* keys;
  int64_t count;
};

// Never fused into a following sum, so that it rounds as on the CPU.
__device__ inline float rounded_product(float a, float b) {
  return __fmul_rn(a, b);
}
__device__ inline double rounded_product(double a, double b) {
  return __dmul_rn(a, b);
}

// A block compares a run of the slab's boxes with a run of rivals: from the slab, or kept ones.
template <class A>
struct Compare {
  static constexpr int kThreads = 256;

  struct alignas(16) Box {
    A x1, y1, x2, y2, area;
    int64_t group;
  };

  __device__ void operator()() const {
    __shared__ Box rivals[kThreads];
    const int runs = (slab.count + kThreads - 1) / kThreads;
    const int own_run = blockIdx.x % runs, rival_run = blockIdx.x / runs;
    const bool is_within_slab = rival_run < runs;
    const int64_t first = int64_t{is_within_slab ? rival_run : rival_run - runs} * kThreads;
    const int64_t end =
        is_within_slab ? smaller(slab.count, (own_run + 1) * kThreads) : *progress.kept_count;
    if (first >= end) return;
    if (first + threadIdx.x < end) {
      rivals[threadIdx.x] =
          box((is_within_slab ? slab.indices : progress.kept)[first + threadIdx.x]);
    }
    __syncthreads();

    const int place = own_run * kThreads + threadIdx.x;
    if (place >= slab.count) return;
    const Box own = box(slab.indices[place]);
    const int count = int(smaller<int64_t>((is_within_slab ? place : end) - first, kThreads));
    for (int start = 0; start <= count && start < kThreads; start += kWarp) {
      unsigned bits = 0;
      for (int bit = 0; bit < smaller(count - start, int{kWarp}); ++bit) {
        bits |= unsigned{suppresses(rivals[start + bit], own)} << bit;
      }
      if (is_within_slab) progress.rivals(int(first + start) / kWarp, place) = bits;
      if (!is_within_slab && bits) progress.is_dropped(place) = true;
    }
  }

  __device__ Box box(int64_t index) const {
    const A* at = corners + 4 * index;
    const A area = rounded_product(at[2] - at[0], at[3] - at[1]);
    return {at[0], at[1], at[2], at[3], area, groups ? groups[index] : 0};
  }

  __device__ bool suppresses(const Box a, const Box& b) const {
    const A width = larger(A(0), smaller(a.x2, b.x2) - larger(a.x1, b.x1));
    const A height = larger(A(0), smaller(a.y2, b.y2) - larger(a.y1, b.y1));
    const A shared = rounded_product(width, height);
    if (a.group != b.group || (shared == 0 && threshold >= 0)) return false;  // spares a division
    return shared / (a.area + b.area - shared) > threshold;
  }

  Progress progress;
  Slab slab;
  const A* corners;
  const int64_t* groups;  // or null
  A threshold;
};

// A thread takes a box. The warps take turns, and each tells the later ones which boxes it kept.
struct Settle {
  static constexpr int kThreads = 1024;
  static constexpr int kWarps = kThreads / kWarp;

  __device__ void operator()() const {
    __shared__ unsigned kept_words[kSlab / kWarp];
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    int64_t kept_count = *progress.kept_count;
    for (int first = 0; first < slab.count; first += kThreads) {
      const int place = first + threadIdx.x, first_word = first / kWarp;
      const bool is_box = place < slab.count;
      const int64_t index = is_box ? slab.indices[place] : 0;
      unsigned is_out = !is_box || progress.is_dropped(place);
      if (is_box) progress.is_dropped(place) = false;  // for the next slab
#pragma unroll 16
      for (int word = 0; word < (is_box ? first_word : 0); ++word) {
        is_out |= progress.rivals(word, place) & kept_words[word];
      }
      unsigned rivals[kWarps];  // loaded ahead, so that no turn waits for memory
#pragma unroll
      for (int turn = 0; turn < kWarps; ++turn) {
        rivals[turn] = is_box && turn <= warp ? progress.rivals(first_word + turn, place) : 0;
      }
#pragma unroll
      for (int turn = 0; turn < kWarps; ++turn) {
        if (first + turn * kWarp >= slab.count) break;
        if (turn == warp) {
          const unsigned kept = settle_warp(!is_out, rivals[turn]);
          if (kept >> lane & 1) progress.kept[kept_count + __popc(kept % (1u << lane))] = index;
          if (lane == 0) kept_words[first_word + turn] = kept;
        }
        __syncthreads();
        is_out |= rivals[turn] & kept_words[first_word + turn];
        kept_count += __popc(kept_words[first_word + turn]);
      }
    }
    if (threadIdx.x == 0) *progress.kept_count = kept_count;
  }

  // A lane depends on lower ones alone, so each round settles at least one more.
  __device__ static unsigned settle_warp(bool is_open, unsigned rivals) {
    unsigned kept = 0, before;
    do {
      before = kept;
      kept = __ballot_sync(kWholeWarp, is_open && (rivals & before) == 0);
    } while (kept != before);
    return kept;
  }

  Progress progress;
  Slab slab;
};

// Indices by falling score. NaN comes first, and equal scores keep their order.
Tensor ranking(const Tensor& scores) {
  using stable::detail::from;
  std::array<StableIValue, 4> stack{from(scores), /*stable=*/from(std::optional(true)),
                                    /*dim=*/from(int64_t{0}), /*descending=*/from(true)};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::sort", "stable", stack.data(), TORCH_ABI_VERSION));
  stable::detail::to<Tensor>(stack[0]);  // frees the sorted scores
  return stable::detail::to<Tensor>(stack[1]);
}

Tensor keep_best(const Tensor& boxes, const Tensor& scores, const int64_t* groups,
                 double threshold) {
  const int64_t count = scores.numel(), pitch = smaller<int64_t>(count, kSlab);
  if (count == 0) return stable::new_empty(scores, {0}, ScalarType::Long);
  const Tensor bits =
      stable::new_empty(scores, {1 + divide_up(pitch, kWarp), pitch}, ScalarType::Int);
  Tensor kept = stable::new_empty(scores, {count + 1}, ScalarType::Long);  // and then their count
  const Progress progress{mutable_values<unsigned>(bits), int(pitch), mutable_values<int64_t>(kept),
                          mutable_values<int64_t>(kept) + count};

  const Tensor keys = stable::empty_like(scores);
  with_type(scores, [&]<class T>(T) {
    launch(divide_up(count, Prepare<T>::kThreads),
           Prepare<T>{progress, values<T>(scores), mutable_values<T>(keys), count});
  });
  const Tensor order = ranking(keys);
  const Tensor corners = converted(boxes, wide_dtype(boxes));
  for (int64_t first = 0; first < count; first += kSlab) {
    const Slab slab{values<int64_t>(order) + first, int(smaller(count - first, pitch))};
    with_wide_type(corners, [&]<class A>(A) {
      const int64_t runs = divide_up(slab.count, Compare<A>::kThreads);
      launch(runs * (runs + divide_up(first, Compare<A>::kThreads)),
             Compare<A>{progress, slab, values<A>(corners), groups, rounded_down<A>(threshold)});
    });
    launch(1, Settle{progress, slab});
  }
  const Tensor kept_count =
      stable::to(stable::narrow(kept, 0, count, 1), stable::Device(stable::DeviceType::CPU));
  return stable::clone(stable::narrow(kept, 0, 0, *values<int64_t>(kept_count)));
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
