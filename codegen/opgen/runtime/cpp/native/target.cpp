#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/Exception.h>

#include "tensors.h"

namespace opgen {

void fail(const std::string& message) {
  C10_THROW_ERROR(Error, message);
}

[[noreturn]] void not_implemented(const char* message) {
  C10_THROW_ERROR(NotImplementedError, message);
}

void fail_out_of_range(const std::string& message) {
  C10_THROW_ERROR(IndexError, message);
}

void warn(const std::string& message) {
  TORCH_WARN(message);
}

size_t bytes_in(ScalarType dtype) {
  return c10::elementSize(dtype);
}

Span<Integer> shape_of(const Tensor& tensor) {
  return tensor.sym_sizes();
}

Span<Integer> strides_of(const Tensor& tensor) {
  return tensor.layout() == at::kStrided ? tensor.sym_strides() : Span<Integer>();
}

Boolean contiguity_of(const Tensor& tensor) {
  return tensor.layout() == at::kStrided ? tensor.sym_is_contiguous() : Boolean(false);
}

bool is_known_contiguous(const Tensor& tensor) {
  return tensor.layout() != at::kStrided || tensor.is_contiguous_or_false();
}

std::string name_of(ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

std::string name_of(const Device& device) {
  return device.str();
}

Tensor expanded(const Tensor& tensor, const Sizes& shape) {
  return tensor.expand_symint(shape);
}

Tensor permuted(const Tensor& tensor, const std::vector<int64_t>& order) {
  return tensor.permute(order);
}

Tensor contiguous_copy(const Tensor& tensor) {
  return tensor.clone(at::MemoryFormat::Contiguous);
}

Tensor allocate(const Sizes& shape, ScalarType dtype, const Device& device) {
  // Only the longer way fills new memory in deterministic mode.
  if (device.is_cpu() && !at::globalContext().deterministicAlgorithms()) {
    if (const auto sizes = c10::asIntArrayRefSlowOpt(shape)) {
      return at::detail::empty_cpu(*sizes, dtype);
    }
  }
  return at::empty_symint(shape, at::TensorOptions(dtype).device(device));
}

Tensor allocate_strided(const Sizes& shape, const Sizes& strides, ScalarType dtype,
                        const Device& device) {
  return at::empty_strided_symint(shape, strides, at::TensorOptions(dtype).device(device));
}

Tensor allocate_like(const Tensor& tensor, ScalarType dtype, const Device& device) {
  return at::empty_like(tensor, at::TensorOptions(dtype).device(device));
}

void fill_with(Tensor tensor, double value) {
  tensor.fill_(value);
}

void fill_with(Tensor tensor, int64_t value) {
  tensor.fill_(value);
}

void fill_with_zeros(Tensor tensor) {
  tensor.zero_();
}

void copy_into(Tensor target, const Tensor& source) {
  target.copy_(source);
}

bool has_memory(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_meta() &&
         !tensor.key_set().has(c10::DispatchKey::Python);
}

uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

std::optional<int64_t> integer_in(const Scalar& scalar) {
  const bool is_integer = scalar.isIntegral(/*includeBool=*/true) && !scalar.isSymbolic();
  return is_integer ? std::optional(scalar.toLong()) : std::nullopt;
}

Value with_items(const Value& value, const std::vector<Value>& items) {
  c10::impl::GenericList list(value.toList().elementType());
  for (const Value& item : items) list.push_back(item);
  return list;
}

Value tensor_list(const std::vector<Tensor>& tensors) {
  return tensors;
}

}  // namespace opgen
