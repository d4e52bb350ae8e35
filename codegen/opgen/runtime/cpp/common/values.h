// Walks the tensors of an argument or result.
#pragma once

#include <vector>

#include "tensors.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

inline bool is_absent(const Value& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

// Calls `visit(tensor, item)` for a tensor, or for each one in a list.
template <class Visit>
void for_each_tensor(const Value& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor(), size_t{0});
  } else if (value.isList()) {
    const auto items = value.toListRef();
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i].isTensor() && !is_absent(items[i])) visit(items[i].toTensor(), i);
    }
  }
}

template <class Change>
void replace_tensors(Value& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(value.toTensor(), size_t{0});
  } else if (value.isList()) {
    std::vector<Value> items(value.toListRef().begin(), value.toListRef().end());
    for_each_tensor(value, [&](const Tensor& tensor, size_t i) { items[i] = change(tensor, i); });
    value = with_items(value, items);
  }
}

inline const Tensor& tensor_at(const Value& value, size_t item) {
  return value.isList() ? value.toListRef()[item].toTensor() : value.toTensor();
}

}  // namespace opgen
OPGEN_END_HIDDEN
