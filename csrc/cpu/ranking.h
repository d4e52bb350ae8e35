// Orders scores by a radix sort. torch's sort of floats compares, and takes ten times as long.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "isa.h"

namespace opgen_vision::cpu {

// An unsigned number that rises as the score falls. NaN is the least, and the two zeros are equal.
template <class A, class Key = std::make_unsigned_t<IntegerLike<A>>>
Key rank_key(A score) {
  if (std::isnan(score)) return 0;
  const Key bits = std::bit_cast<Key>(score == 0 ? A(0) : score);
  return score < 0 ? bits : bits ^ (~Key{0} >> 1);
}

// Indices by falling score. NaN comes first, and equal scores keep their order.
inline std::vector<int64_t> ranking(const Tensor& scores) {
  std::vector<int64_t> order(scores.numel()), next(order.size());
  std::iota(order.begin(), order.end(), 0);
  const Tensor wide = converted(scores, wide_dtype(scores));
  with_wide_type(wide, [&]<class A>(A) {
    std::vector<decltype(rank_key(A()))> keys(order.size());
    std::transform(values<A>(wide), values<A>(wide) + keys.size(), keys.begin(), rank_key<A>);
    for (size_t shift = 0; shift < 8 * sizeof(A); shift += 8) {
      int64_t starts[257] = {};
      for (const auto key : keys) ++starts[(key >> shift & 255) + 1];
      std::partial_sum(starts, starts + 257, starts);
      for (const int64_t index : order) next[starts[keys[index] >> shift & 255]++] = index;
      order.swap(next);
    }
  });
  return order;
}

}  // namespace opgen_vision::cpu
