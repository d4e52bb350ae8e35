#include "layouts.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "comparisons.h"
#include "definition.h"
#include "values.h"

namespace opgen {
namespace {

constexpr int64_t kCostlyCopy = 1 << 20;  // bytes

std::vector<int64_t> inverse(const std::vector<int64_t>& order) {
  std::vector<int64_t> places(order.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int64_t>(i);
  return places;
}

// The dim at a place in memory, counting from the innermost.
size_t dim_at(size_t place, size_t rank, const Arrangement& arrangement) {
  return arrangement.order.empty() ? rank - 1 - place : arrangement.order[rank - 1 - place];
}

// The strides of a new tensor, with the least padding that aligns its runs.
Sizes strides_for(Span<Integer> shape, const Arrangement& arrangement, ScalarType dtype) {
  const int64_t unit = std::max<int64_t>(arrangement.alignment / bytes_in(dtype), 1);
  Sizes strides(shape.size());
  Size extent = 1;
  for (size_t place = 0; place < shape.size(); ++place) {
    const size_t dim = dim_at(place, shape.size(), arrangement);
    const Size size = max(Size(shape[dim]), 1);
    strides[dim] = extent.value;
    extent = extent * (place ? size : floor_divide(size + (unit - 1), unit) * unit);
  }
  return strides;
}

bool is_aligned(const Tensor& tensor, const Arrangement& arrangement) {
  const Span<Integer> shape = shape_of(tensor), strides = strides_of(tensor);
  if (std::ranges::any_of(shape, [](const Integer& size) { return size.maybe_as_int() == 0; })) {
    return true;
  }
  if (has_memory(tensor) && address_of(tensor) % arrangement.alignment != 0) return false;
  const ScalarType dtype = tensor.scalar_type();
  const Sizes wanted = arrangement.is_rows ? Sizes() : strides_for(shape, arrangement, dtype);
  for (size_t place = arrangement.is_rows ? 1 : 0; place < shape.size(); ++place) {
    const size_t dim = dim_at(place, shape.size(), arrangement);
    const Size stride(strides[dim]);
    const Truth fits = arrangement.is_rows
                           ? modulo(stride * itemsize(dtype), arrangement.alignment) == 0
                           : stride == Size(wanted[dim]);
    if (!is_known_one(shape[dim]) && !bool(fits)) return false;
  }
  return true;
}

void warn_of_copies(const Definition& op, const Definition::Entry& argument) {
  static std::mutex mutex;
  static std::set<const Definition::Entry*> warned;
  if (const std::lock_guard lock(mutex); !warned.insert(&argument).second) return;
  warn(op.name + ": " + argument.name + " is not laid out as its rule says, so each call copies" +
       " it there and back. If the kernel follows strides, list it under `strided`.");
}

}  // namespace

bool is_laid_out(const Tensor& tensor, const Arrangement& arrangement) {
  const auto& [order, is_rows, alignment] = arrangement;
  if (!is_rows && alignment == 0) {
    return order.empty() ? is_known_contiguous(tensor)
                         : is_known_contiguous(permuted(tensor, order));
  }
  const Span<Integer> strides = strides_of(tensor);
  if (strides.size() != shape_of(tensor).size()) return true;  // it is sparse
  if (is_rows && !strides.empty() &&
      !is_known_one(strides[dim_at(0, strides.size(), arrangement)])) {
    return false;
  }
  return alignment == 0 || is_aligned(tensor, arrangement);
}

Tensor laid_out(const Tensor& tensor, const Arrangement& arrangement) {
  if (is_laid_out(tensor, arrangement)) return tensor;
  const auto& [order, is_rows, alignment] = arrangement;
  if (alignment != 0) {
    const Span<Integer> shape = shape_of(tensor);
    const Tensor copy = allocate(Sizes(shape.begin(), shape.end()), arrangement,
                                 tensor.scalar_type(), tensor.device());
    copy_into(copy, tensor);
    return copy;
  }
  // With no write, since a composite may run this under vmap.
  if (order.empty()) return contiguous_copy(tensor);
  return permuted(contiguous_copy(permuted(tensor, order)), inverse(order));
}

Tensor allocate(const Sizes& shape, const Arrangement& arrangement, ScalarType dtype,
                const Device& device) {
  if (arrangement.order.empty() && arrangement.alignment == 0)
    return allocate(shape, dtype, device);
  return allocate_strided(shape, strides_for(shape, arrangement, dtype), dtype, device);
}

void Call::lay_out(int index) {
  const auto& entry = op_.values[index];
  bool is_ready = true;
  for_each_tensor(arguments_[index], [&](const Tensor& tensor, size_t) {
    if (is_laid_out(tensor, entry.arrangement)) return;
    is_ready = false;
    if (entry.is(Op::kMutated) && !op_.is_implicit && has_memory(tensor) &&
        tensor.numel() * static_cast<int64_t>(tensor.element_size()) >= kCostlyCopy) {
      warn_of_copies(op_, entry);
    }
  });
  if (is_ready) return;
  if (entry.is(Op::kMutated)) originals_.emplace_back(index, arguments_[index]);
  replace_tensors(arguments_[index], [&](const Tensor& tensor, size_t) {
    return laid_out(tensor, entry.arrangement);
  });
}

}  // namespace opgen
