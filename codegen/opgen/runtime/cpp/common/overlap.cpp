// As torch does, refuse arguments on which the result would depend on a loop's order.
#include <algorithm>

#include "comparisons.h"
#include "definition.h"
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

}  // namespace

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
      const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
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
