// What the rule engine asks of torch. Each target has a target.cpp that supplies it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target.h"

OPGEN_BEGIN_HIDDEN
namespace opgen {

[[noreturn]] void fail_out_of_range(const std::string& message);
void warn(const std::string& message);

size_t bytes_in(ScalarType dtype);
std::string name_of(ScalarType dtype);
std::string name_of(const Device& device);
std::optional<int64_t> integer_in(const Scalar& scalar);

Span<Integer> shape_of(const Tensor& tensor);
Span<Integer> strides_of(const Tensor& tensor);
Boolean contiguity_of(const Tensor& tensor);
bool is_known_contiguous(const Tensor& tensor);
bool has_memory(const Tensor& tensor);
uintptr_t address_of(const Tensor& tensor);

Tensor expanded(const Tensor& tensor, const Sizes& shape);
Tensor permuted(const Tensor& tensor, const std::vector<int64_t>& order);
Tensor contiguous_copy(const Tensor& tensor);
Tensor allocate(const Sizes& shape, ScalarType dtype, const Device& device);
Tensor allocate_strided(const Sizes& shape, const Sizes& strides, ScalarType dtype,
                        const Device& device);
Tensor allocate_like(const Tensor& tensor, ScalarType dtype, const Device& device);

void fill_with(Tensor tensor, double value);
void fill_with(Tensor tensor, int64_t value);
void fill_with_zeros(Tensor tensor);
void copy_into(Tensor target, const Tensor& source);

// The list in `value` may be the caller's own, so it is replaced, never changed.
Value with_items(const Value& value, const std::vector<Value>& items);
Value tensor_list(const std::vector<Tensor>& tensors);

}  // namespace opgen
OPGEN_END_HIDDEN
