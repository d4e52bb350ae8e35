// Refuses arguments whose shared memory would make a write go wrong. overlap.py does the same.
#include <algorithm>
#include <map>
#include <numeric>

#include "comparisons.h"
#include "definition.h"
#include "layouts.h"
#include "messages.h"
#include "values.h"

namespace opgen {
namespace {

struct Extent {
  uintptr_t begin;
  uintptr_t end;
  Span<Integer> strides;
  int index;
  size_t item;
};

// Pairs of stride and size, innermost first.
Small<std::pair<int64_t, int64_t>, 6> spanned_dims(const Tensor& tensor) {
  Small<std::pair<int64_t, int64_t>, 6> dims;
  const auto shape = shape_of(tensor);
  const auto strides = strides_of(tensor);
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t size = concrete(Size(shape[i]));
    if (size > 1) dims.emplace_back(concrete(Size(strides[i])), size);
  }
  std::sort(dims.begin(), dims.end());
  return dims;
}

// How many steps of each length may be taken, longest first.
using Steps = std::map<int64_t, int64_t, std::greater<>>;

bool is_reachable(int64_t distance, Steps::const_iterator step, Steps::const_iterator end) {
  if (step == end) return distance == 0;
  const auto [length, most] = *step;
  int64_t divisor = length, reach = 0;
  for (auto shorter = std::next(step); shorter != end; ++shorter) {
    divisor = std::gcd(divisor, shorter->first);
    reach += shorter->first * shorter->second;
  }
  if (distance < 0 || distance % divisor != 0) return false;
  const int64_t least = std::max<int64_t>(0, (distance - reach + length - 1) / length);
  for (int64_t count = least; count <= std::min(most, distance / length); ++count) {
    if (is_reachable(distance - count * length, std::next(step), end)) return true;
  }
  return false;
}

struct Region {
  const Tensor* tensor;
  int64_t begin;
  int64_t end;
  bool is_copied;
  int index;
  size_t item;
};

Region region_of(const Tensor& tensor, bool is_copied, int index, size_t item) {
  const auto begin = static_cast<int64_t>(address_of(tensor));
  int64_t last = 0;
  for (const auto& [stride, size] : spanned_dims(tensor)) last += (size - 1) * stride;
  const int64_t end = begin + (last + 1) * static_cast<int64_t>(tensor.element_size());
  return {&tensor, begin, end, is_copied, index, item};
}

// Exact, since columns of one matrix lie between each other and are often written together.
bool share_a_byte(const Region& a, const Region& b) {
  const auto bytes = [](const Region& one) -> int64_t { return one.tensor->element_size(); };
  const int64_t unit = std::gcd(std::gcd(bytes(a), bytes(b)), b.begin - a.begin);
  Steps steps;
  for (const Region& one : {a, b}) {
    if (bytes(one) > unit) steps[unit] += bytes(one) / unit - 1;
    for (const auto& [stride, size] : spanned_dims(*one.tensor)) {
      if (stride > 0) steps[stride * bytes(one)] += size - 1;
    }
  }
  // Going forwards from the start of one and backwards from the end of the other, they meet.
  return is_reachable(b.end - unit - a.begin, steps.begin(), steps.end());
}

}  // namespace

// A tensor that is copied back would undo what was written to it through another argument.
void Call::check_copies_are_apart() const {
  std::vector<Region> regions;
  for (int i = 0; i < op_.argument_count; ++i) {
    const auto& entry = op_.values[i];
    if (!entry.is(Op::kMutated)) continue;
    const auto copied = std::ranges::find(originals_, i, &std::pair<int, Value>::first);
    const Value& given = copied == originals_.end() ? arguments_[i] : copied->second;
    for_each_tensor(given, [&](const Tensor& tensor, size_t item) {
      if (!has_memory(tensor) || tensor.numel() == 0) return;
      const bool is_copied = entry.is_laid_out && !is_laid_out(tensor, entry.arrangement);
      regions.push_back(region_of(tensor, is_copied, i, item));
    });
  }
  std::ranges::sort(regions, {},
                    [](auto& one) { return std::tie(one.begin, one.index, one.item); });
  for (auto a = regions.begin(); a != regions.end(); ++a) {
    for (auto b = a + 1; b != regions.end() && b->begin < a->end; ++b) {
      if (!(a->is_copied || b->is_copied) || !share_a_byte(*a, *b)) continue;
      const auto name = [&](auto one) {
        return label(op_, one->index, arguments_[one->index], one->item);
      };
      const bool is_first = std::tie(a->index, a->item) < std::tie(b->index, b->item);
      fail(op_.name + ": " + name(is_first ? a : b) + " and " + name(is_first ? b : a) +
           " share memory, and the kernel needs a copy of one, so a write would be lost." +
           " Pass them in separate calls");
    }
  }
}

// As torch does, refuse arguments on which the result would depend on a loop's order.
void Call::check_overlap() const {
  const auto name = [&](int index, size_t item) {
    return label(op_, index, arguments_[index], item);
  };
  const auto is_mutated = [&](int index) { return op_.values[index].is(Op::kMutated); };
  Small<Extent, 6> extents;
  for (int i = 0; i < op_.argument_count; ++i) {
    for_each_tensor(arguments_[i], [&](const Tensor& tensor, size_t item) {
      if (!has_memory(tensor) || tensor.numel() == 0) return;
      const auto dims = spanned_dims(tensor);
      if (is_mutated(i) && !dims.empty() && dims[0].first == 0) {
        fail(op_.name + ": unsupported operation: more than one element of the written-to tensor" +
             " refers to a single memory location. Clone " + name(i, item) + " first");
      }
      int64_t count = 1;
      for (const auto& [stride, size] : dims) {
        if (stride != count) return;  // torch too lets a tensor with gaps pass
        count *= size;
      }
      const auto begin = address_of(tensor);
      extents.push_back(
          {begin, begin + count * tensor.element_size(), strides_of(tensor), i, item});
    });
  }
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) {
    return std::tie(a.begin, a.index, a.item) < std::tie(b.begin, b.index, b.item);
  });
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      const bool is_same =
          a->begin == b->begin && a->end == b->end && are_known_equal(a->strides, b->strides);
      if (is_same || !(is_mutated(a->index) || is_mutated(b->index))) continue;
      fail(op_.name + ": unsupported operation: some elements of the input tensor and the" +
           " written-to tensor refer to a single memory location. Clone " +
           name(a->index, a->item) + " or " + name(b->index, b->item) + " first");
    }
  }
}

}  // namespace opgen
