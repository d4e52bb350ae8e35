#include "layouts.h"

#include <mutex>
#include <set>

#include "definition.h"
#include "values.h"

namespace opgen {
namespace {

constexpr int64_t kCostlyCopy = 1 << 20;  // bytes

Order inverse(const Order& order) {
  Order places(order.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int64_t>(i);
  return places;
}

void warn_of_copies(const Definition& op, const Definition::Entry& argument) {
  static std::mutex mutex;
  static std::set<const Definition::Entry*> warned;
  if (const std::lock_guard lock(mutex); !warned.insert(&argument).second) return;
  warn(op.name + ": " + argument.name + " is not laid out as its rule says, so each call copies" +
       " it there and back. If the kernel follows strides, list it under `strided`.");
}

}  // namespace

bool is_laid_out(const Tensor& tensor, const Order& order) {
  return order.empty() ? is_known_contiguous(tensor) : is_known_contiguous(permuted(tensor, order));
}

Tensor laid_out(const Tensor& tensor, const Order& order) {
  if (is_laid_out(tensor, order)) return tensor;
  if (order.empty()) return made_contiguous(tensor);
  return permuted(made_contiguous(permuted(tensor, order)), inverse(order));
}

Tensor allocate(const Sizes& shape, const Order& order, ScalarType dtype, const Device& device) {
  if (order.empty()) return allocate(shape, dtype, device);
  Sizes in_memory;
  for (const int64_t dim : order) in_memory.push_back(shape[dim]);
  return permuted(allocate(in_memory, dtype, device), inverse(order));
}

void Call::lay_out(int index) {
  const auto& entry = op_.values[index];
  bool is_ready = true;
  for_each_tensor(arguments_[index], [&](const Tensor& tensor, size_t) {
    if (is_laid_out(tensor, entry.order)) return;
    is_ready = false;
    if (entry.is(Op::kMutated) && !op_.is_implicit && has_memory(tensor) &&
        tensor.numel() * static_cast<int64_t>(tensor.element_size()) >= kCostlyCopy) {
      warn_of_copies(op_, entry);
    }
  });
  if (is_ready) return;
  if (entry.is(Op::kMutated)) originals_.emplace_back(index, arguments_[index]);
  replace_tensors(arguments_[index],
                  [&](const Tensor& tensor, size_t) { return laid_out(tensor, entry.order); });
}

}  // namespace opgen
